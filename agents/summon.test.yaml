team: summon.yaml
script: {file: summon.script.yaml}

cases:
  - name: the clone gets a sentence, and the sage gets a name
    user: The Mist Heron, rank A, blocks the pass.
    expect:
      called: [{summon_shadow_clone: {enemy_rank: A}}]
      saw: {Shadow clone: of rank A}
      not_saw: {Shadow clone: blocks the pass, Sage: "technique:"}
