id: CarRacing-v3
frame_skip: 4
frame_stack: 4
grayscale: true
image_size: 84
