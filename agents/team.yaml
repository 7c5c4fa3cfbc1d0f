# A small team to begin from: a front desk, and a specialist with one tool.
agents:
  Front desk: # the first agent hears the first message
    instructions: Greet customers and answer general questions. Pass questions about an order to Orders.
    handoffs: [Orders]

  Orders:
    description: Where an order is, and what is in it.
    instructions: Look the order up with find_order, and answer in one or two sentences.
    tools: [find_order]

tools:
  find_order:
    description: Find an order by its id.
    parameters:
      order_id: {type: string, description: For example A1001}
    # Put your own code in place of this table, with `command`, `http` or `python`.
    data: {A1001: Two loaves of sourdough; arrives today at 6 pm.}
    template: "{{ data[args.order_id | upper] or fail('there is no such order') }}"
