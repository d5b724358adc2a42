# Chosen on seed 100, with Double DQN. Returns are small, so the atoms can lie close together.
total_steps: 700_000
storage:
  capacity: 50_000
agent:
  v_min: -3
  v_max: 3
