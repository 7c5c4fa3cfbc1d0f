# Stands in for the model, so that the team runs without a key. Tools and handoffs stay real.
Front desk:
  - {match: "(?i)order", call: transfer_to_orders}
  - say: Hello! Ask me about an order, such as A1001.

Orders:
  - {call: find_order, args: {order_id: A1001}}
  - say: Your two loaves of sourdough arrive today at 6 pm.
