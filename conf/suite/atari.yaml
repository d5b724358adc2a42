# The preprocessing of Mnih et al. 2015, the same for every game.
env:
  noop_max: 30
  frame_skip: 4
  max_pool: true
  fire_on_start: true
  grayscale: true
  image_size: 84
  frame_stack: 4
  clip_rewards: true
  episodic_life: true
  sticky_action_prob: 0
