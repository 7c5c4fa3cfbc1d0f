# Try: crumb-agents run summon.yaml "The Mist Heron, rank A, blocks the pass." --script summon.script.yaml
Sage:
  - {call: summon_shadow_clone, args: {enemy_name: the Mist Heron, enemy_rank: A}}
  - say: Meet the Mist Heron with the Falling Lantern.

Shadow clone:
  - {match: "Mist Heron, of rank A", say: "technique: Falling Lantern"}
