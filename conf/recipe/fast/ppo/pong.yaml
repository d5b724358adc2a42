total_steps: 500_000
