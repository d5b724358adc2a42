# Pong's returns are small, so the atoms can lie close together.
total_steps: 1_000_000
storage:
  capacity: 50_000
agent:
  v_min: -3
  v_max: 3
