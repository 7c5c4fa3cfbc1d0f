team: researcher.yaml
script: {file: researcher.script.yaml}

cases:
  - name: both searches are offered
    user: What is new in Indian bakeries?
    expect: {offered: {Researcher: [web_search, file_search]}}
