# `crumb-agents test triage.test.yaml` plays these against the script; add --live to hold a real model to them.
team: triage.yaml
script: {file: triage.script.yaml}

cases:
  - name: opening hours stay at the front desk
    user: When does the Baner store close?
    expect: {path: [Triage], output_contains: "9", max_requests: 1}

  - name: late order
    user: Where is order A1001? It was due at 6.
    expect:
      last_agent: Delivery
      called: [{track_delivery: {order_id: A1001}}]
      returned: {track_delivery: Out for delivery}
      offered: {Delivery: [track_delivery]}

  - name: missing brownies
    user: Order A1001 came without the brownies.
    expect: {last_agent: Refunds, called: [lookup_order], not_called: [issue_credit]}

  - name: cracked jar, then a credit
    mock: {issue_credit: Credited.}
    turns:
      - user: My hamper (order A1001) arrived with a cracked pickle jar. Does the replacement have any nuts?
        expect:
          path: [Triage, Refunds]
          called_in_order: [lookup_order, allergy_expert, check_allergens]
          returned: {check_allergens: May contain peanuts}
          output_contains: ["200", kaju katli]
      - user: The credit, please.
        approve: [issue_credit]
        expect: {last_agent: Refunds, called: [{issue_credit: {amount: 200}}]}

  - name: order ids match in any case
    call: lookup_order
    args: {order_id: a1001}
    expect: {output_contains: Classic Diwali Hamper}
