total_steps: 400_000
storage:
  capacity: 50_000
agent:
  v_min: -3
  v_max: 3
