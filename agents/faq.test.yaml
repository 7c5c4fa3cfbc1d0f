team: faq.yaml

cases:
  - name: a question gets its passage
    user: How much does delivery cost?
    expect: {last_agent: Answers, output_contains: Rs 60}

  - name: a greeting is no question
    user: Hello there
    expect: {last_agent: Welcome}

  - name: a person can be reached
    user: I want to talk to a person
    expect: {last_agent: Contact}
