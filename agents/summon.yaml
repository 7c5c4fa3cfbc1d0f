# An agent as a tool with typed arguments: a builder writes its message, and an extractor trims its answer.
agents:
  Sage:
    instructions: |
      You are an old sage. When a pupil names an enemy, call summon_shadow_clone,
      then tell the pupil in one sentence which technique to use.
    tools: [summon_shadow_clone]

  Shadow clone:
    instructions: |
      Choose one technique against the enemy that you are told of.
      Answer with a single line in the form "technique: its name", and nothing else.

tools:
  summon_shadow_clone:
    as_tool: Shadow clone
    description: Have a clone choose a technique against one enemy.
    parameters:
      enemy_name: string
      enemy_rank: {type: string, description: From D (weakest) to S}
    input_builder: The enemy is {{ args.enemy_name }}, of rank {{ args.enemy_rank }}. Which technique will win?
    output_extractor: "{{ final_output | split(':') | last | trim }}"
