# Try: crumb-agents run shop.yaml "What do the wireless headphones cost with 20% off?" --script shop.script.yaml
Coordinator:
  - {call: product_lookup, args: {task: Find the wireless headphones.}}
  - {call: calculate_discount, args: {price: 149.99, percent: 20}}
  - say: The Wireless Headphones cost $119.99 with 20% off, and 42 are in stock.

Product lookup:
  - {call: search_catalog, args: {query: wireless headphones}}
  - say: Wireless Headphones, $149.99, Electronics, 42 in stock.
