# Any Atari game: env=atari env.game=qbert. The wrapper stack is in suite/atari.yaml.
suite: atari
