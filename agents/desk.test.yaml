team: desk.yaml
script: {file: desk.script.yaml}
now: 2027-03-01T10:00

cases:
  - name: a stranger can only sign in or ask for help
    user: Where is order A1002?
    expect:
      last_agent: Desk
      offered: {Desk: [verify, search_help, transfer_to_staff]}
      saw: {Desk: ["Monday, 1 March 2027"]}

  - name: signing in binds the customer
    user: I am asha@example.com, code 246810. Where is order A1002?
    expect:
      path: [Desk, Orders]
      state: {customer_id: C1, name: Asha}
      called: [{get_order: {customer: C1, order_id: A1002}}]

  - name: a small credit needs no approval
    user: I am asha@example.com, code 246810. The jar in order A1001 came cracked.
    mock: {issue_credit: Credited.}
    expect: {last_agent: Refunds, state: {credited: 150}}

  - name: the router passes a signed-in customer on, with no request of its own
    state: {customer_id: C1, name: Asha}
    user: The jar arrived cracked, I want my money back.
    script: {Refunds: [{say: I am sorry. Which order was it?}]}
    expect: {path: [Desk, Refunds]}

  - name: a wrong code opens nothing
    user: I am asha@example.com, code 000000. Where is order A1002?
    script:
      Desk:
        - {call: verify, args: {email: asha@example.com, code: "000000"}}
        - call: transfer_to_orders
        - say: That code is not right.
    expect: {path: [Desk], state: {customer_id: null, failed_sign_ins: 1}}

  - name: three wrong codes end the signing in
    state: {failed_sign_ins: 3}
    user: Let me try again.
    expect: {offered: {Desk: [search_help, transfer_to_staff]}}

  - name: another customer's order stays closed
    state: {customer_id: C1, name: Asha}
    call: get_order
    args: {order_id: A2001, customer: C2}
    expect: {error_contains: no such order}

  - name: credits over Rs 200 in all need approval
    state: {customer_id: C1, name: Asha, credited: 150}
    call: issue_credit
    args: {order_id: A1001, amount: 100}
    expect: {pending: [issue_credit]}

  - name: staff can lower a credit, and the agent is told
    mock: {issue_credit: Credited.}
    user: I am asha@example.com, code 246810. The whole hamper A1001 came cracked.
    approve: [{issue_credit: {amount: 400}}]
    expect: {state: {credited: 400}, saw: {Refunds: [changed the arguments]}}

  - name: a customer who asks for a person gets one, and no agent answers after that
    script: {}
    turns:
      - {user: Can I talk to a real person please?, expect: {status: escalated, last_agent: Staff}}
      - {user: Hello?, expect: {status: escalated}}

  - name: the help centre knows how long a refund takes
    call: search_help
    args: {query: How long does a refund take?}
    expect: {assert: "output[0].heading == 'When a refund arrives'"}
