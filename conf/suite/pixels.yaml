# An unknown image env is taken as it is, except that large frames are shrunk.
env:
  image_size: auto
