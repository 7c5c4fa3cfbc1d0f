# A bakery's switchboard, which routes any message by example. It needs no key and no script:
#
#   crumb-agents run switchboard.yaml "The courier still has not come."
#
# Each desk only says who it is. Replace its `steps` with `instructions` and `tools` to have a model answer.
# A language model wrote and labelled the examples.
examples: {file: switchboard.csv}

agents:
  Switchboard:
    router: {precision: 0.9, otherwise: Front desk}
    handoffs: [Delivery, Refunds, Payments, Menu, Shops]

  Delivery:
    steps: {template: This is Delivery. We find parcels and change addresses.}
  Refunds:
    steps: {template: "This is Refunds. We put damaged, wrong and missing items right."}
  Payments:
    steps: {template: "This is Payments. We deal with cards, coupons and invoices."}
  Menu:
    steps: {template: "This is Menu. We know the range, the prices and the allergens."}
  Shops:
    steps: {template: This is Shops. We know the addresses and the opening hours.}
  Front desk:
    steps: {template: "This is the front desk. Is it about a delivery, a refund, a payment, the menu or a shop?"}
