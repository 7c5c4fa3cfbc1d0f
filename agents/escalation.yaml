# Handoff options: a checked reason, an action on the way, and a filter on what the next agent sees.
agents:
  Router:
    instructions: Pass every support request to Tier 1. Do not answer it yourself.
    handoffs: [Tier 1]

  Tier 1:
    description: First-line support for orders.
    instructions: |
      Check the customer's order with order_status. Order ids begin with ORD-.
      Answer if you can. If the order is lost, or the customer was charged wrongly, escalate and give the reason.
    tools: [order_status]
    handoffs:
      - to: Tier 2
        tool_name: escalate
        tool_description: Pass a case that you cannot solve to a senior colleague.
        parameters:
          reason: {type: string, minLength: 10, description: Why first-line support cannot solve it}
        on_handoff:
          # A real desk would open a ticket here.
          sh: echo "escalated by $ARG_FROM because $ARG_REASON"
        input_filter: remove_all_tools

  Tier 2:
    description: Senior support for lost orders and billing mistakes.
    instructions: You are senior support. Check the order with order_status, take the case on, and say what happens next.
    tools: [order_status]

tools:
  order_status:
    description: Where an order stands.
    parameters: {order_id: string}
    data: {ORD-1042: Lost in transit since Monday.}
    template: >-
      {{ (data[args.order_id] or 'On its way.') if args.order_id is startingwith 'ORD-'
         else fail('order ids begin with ORD-') }}
    on_error: '{"status": "error", "message": {{ error | tojson }}}'
