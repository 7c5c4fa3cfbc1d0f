# The support desk of Crumb & Co., a bakery in Pune: four small agents, each with only what it needs.
agents:
  Triage:
    description: The front desk. Opening hours, general questions, and finding the right colleague.
    instructions: |
      You work the front desk of Crumb & Co., a bakery in Pune. Be warm and brief.
      Answer simple questions yourself. The Baner store is open from 8 am to 9 pm, every day.
      Pass anything damaged, missing or wrong to Refunds.
      Pass questions about where an order is, or when it will come, to Delivery.
      Never promise money or goods yourself.
    tools: [lookup_order]
    handoffs: [Refunds, Delivery]

  Refunds:
    description: Refunds, replacements, and damaged or missing items.
    instructions: |
      You put orders right for Crumb & Co. Check the order with lookup_order before you offer anything.
      For one damaged or missing item, offer a replacement or a Rs 200 credit, and let the customer choose.
      For an order that is wholly damaged, offer a full refund. Never offer more than that.
      Use issue_credit only once the customer has chosen a credit or a refund.
      Put every question about ingredients or allergies to allergy_expert, naming each product in the order,
      and pass on all of its warnings.
    tools: [lookup_order, allergy_expert, issue_credit]

  Delivery:
    description: Orders that are late or still on their way.
    instructions: |
      You tell Crumb & Co.'s customers where their order is. Use track_delivery, and give the time it expects.
      You cannot refund or replace anything, so do not offer to.
    tools: [track_delivery]

  Allergy expert:
    description: Knows the ingredients and allergens of every product.
    instructions: |
      A colleague at Crumb & Co. asks you about allergens; you never speak to the customer.
      Check every product with check_allergens, and report what it contains and what it may contain.
      Never guess. If a product is not on the list, say that you do not know.
    mcp_servers: [menu]

tools:
  lookup_order:
    description: What was in an order, what it cost and when it arrived.
    parameters:
      order_id: {type: string, description: For example A1001}
    data:
      A1001: >-
        One Classic Diwali Hamper (mango pickle, kaju katli, walnut brownie), Rs 1,499, delivered 28 October.
    template: "{{ data[args.order_id | upper] or fail('there is no order ' ~ args.order_id) }}"

  track_delivery:
    description: Where an order is now, and when it should arrive.
    parameters:
      order_id: {type: string, description: For example A1001}
    data:
      A1001: Out for delivery in Baner, two stops away. Expected by 6:20 pm.
    template: "{{ data[args.order_id | upper] or fail('there is no order ' ~ args.order_id) }}"

  issue_credit:
    description: Give the customer store credit for an order.
    parameters:
      order_id: string
      amount: {type: integer, minimum: 1, maximum: 1499, description: In rupees}
    needs_approval: true
    # A real shop would call its ledger here, with `command` or `http`.
    template: Credited Rs {{ args.amount }} for order {{ args.order_id | upper }}.

  allergy_expert:
    as_tool: Allergy expert
    description: Ask about the ingredients and allergens of named products.

mcp_servers:
  menu: {command: [crumb-agents, mcp, menu.yaml]}
