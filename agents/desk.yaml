# A bakery's support desk. It signs a customer in, and from then on can touch only their orders.
# Staff approve large credits, and take over when the customer asks for a person.
# The tools read a table. For a real shop, replace each `template` with `http` or `python`.
timezone: Asia/Kolkata

state:
  customer_id: {type: string, once: true}
  name: string
  failed_sign_ins: {type: integer, default: 0}
  credited: {type: integer, default: 0}

messages:
  paused: A colleague is checking this. We will write here soon.
  failed: Sorry, something went wrong. Please try again.
  escalated: A colleague will be with you shortly.

x-today: &today "Today is {{ today | strftime('%A, %-d %B %Y') }}. Be brief and kind."

agents:
  Desk:
    description: Signs customers in, and answers general questions.
    instructions:
      - *today
      - |
        You work the front desk of Crumb, a bakery that is open from 8 am to 9 pm.
        Answer general questions from the help centre, and from nothing else.
        {% if state.customer_id -%}
        {{ state.name }} is signed in. Pass questions about orders and refunds on.
        {%- elif state.failed_sign_ins < 3 -%}
        For anything about an order, first ask for the customer's email and six-digit code, and verify them.
        {%- else -%}
        Signing in has failed three times. Offer to pass the customer to the staff.
        {%- endif %}
    tools: [verify, search_help]
    router: true  # Once a customer has signed in, a clear request needs no model to be passed on.
    handoffs:
      - {to: Orders, when: state.customer_id}
      - {to: Refunds, when: state.customer_id}
      - Staff

  Orders:
    description: What a customer has ordered, and where it is.
    instructions: [*today, "Tell {{ state.name }} about their orders. Hand anything else back."]
    tools: [list_orders, get_order]
    examples:
      - Where is my order?
      - My cake has not arrived yet
      - When will my parcel get here?
      - Can I track my delivery?
      - The driver is late
      - It says delivered but nothing came
      - Has my order been shipped?
      - order A1002 status please
      - still waiting for my bread
      - My package is stuck in transit
      - It was supposed to come yesterday
      - My hamper never showed up
      - Any update on my order? It has been five days
      - What did I order last time?
      - Show me my orders
    handoffs: [Desk]

  Refunds:
    description: Store credit for damaged or missing items.
    instructions: [*today, "Look the order up, and give {{ state.name }} credit for what went wrong. Hand anything else back."]
    tools: [get_order, issue_credit, search_help]
    examples:
      - I want my money back
      - My jar arrived cracked
      - The cake was squashed when I opened the box
      - The bread is stale
      - You sent the wrong item
      - Two brownies are missing from my box
      - Can I get a refund?
      - There is mould on the buns
      - I would like a replacement
      - The pickle leaked all over the hamper
      - This is not what I ordered
      - The cookies were all broken
      - The cream had gone sour
      - The packaging was torn and the loaf was damaged
      - One item was left out
      - I need to return this item
      - How can I exchange what I bought?
      - My refund has not been credited yet
      - What is happening with my return request?
    handoffs: [Desk, Staff]

  Staff:
    human: true
    description: A person at the bakery, for a customer who asks for one or whom you cannot help.
    examples:
      - I want to talk to a person
      - Can I speak to a human?
      - Get me a real person please
      - Put me through to the manager
      - Is there someone I can talk to?
      - I do not want to chat with a bot
      - Connect me to your staff
      - live agent
      - Let me speak with a supervisor
      - I need a human being, not a machine
      - Transfer me to customer care
      - Can somebody from the bakery take over?
      - I wish to file a complaint
      - Nobody picks up your helpline
      - Please have support call me back

tools:
  search_help:
    description: Search the help centre, for our rules on returns, delivery, food and payment.
    search: help
    results: 3

  verify:
    description: Sign a customer in.
    parameters: {email: string, code: string}
    when: not state.customer_id and state.failed_sign_ins < 3
    data: {file: desk-data/shop.yaml}
    template: |-
      {%- set customer = data.customers[args.email | trim | lower] -%}
      {%- if customer and customer.code == args.code -%}
        {{ {"verified": true, "customer_id": customer.id, "name": customer.name} }}
      {%- else -%}
        {{ {"verified": false} }}
      {%- endif -%}
    set:
      customer_id: "{{ result.customer_id if result.verified else none }}"
      name: "{{ result.name if result.verified else none }}"
      failed_sign_ins: "{{ state.failed_sign_ins + (0 if result.verified else 1) }}"

  list_orders:
    description: The ids of the customer's orders.
    bind: &customer {customer: "{{ state.customer_id }}"}
    data: {file: desk-data/shop.yaml}
    template: "{{ data.orders[args.customer] | list }}"

  get_order:
    description: What was in one of the customer's orders, and where it is.
    parameters: {order_id: string}
    bind: *customer
    data: {file: desk-data/shop.yaml}
    template: "{{ data.orders[args.customer][args.order_id | upper] or fail('this customer has no such order') }}"

  issue_credit:
    description: Give store credit, in rupees, for one of the customer's orders.
    parameters: {order_id: string, amount: {type: integer, minimum: 1}}
    bind: *customer
    needs_approval: state.credited + args.amount > 200
    approval_timeout: 24h
    data: {file: desk-data/shop.yaml}
    template: |-
      {%- if args.order_id | upper not in data.orders[args.customer] -%}
        {{ fail('this customer has no such order') }}
      {%- endif -%}
      Credited Rs {{ args.amount }} for order {{ args.order_id | upper }}.
    set: {credited: "{{ state.credited + args.amount }}"}
