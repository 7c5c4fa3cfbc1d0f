# Try: crumb-agents run escalation.yaml "Order 1042 never came." --script escalation.script.yaml
Router:
  - call: transfer_to_tier_1

Tier 1:
  - {call: order_status, args: {order_id: "1042"}}
  - {call: order_status, args: {order_id: ORD-1042}}
  - {call: escalate, args: {reason: The parcel is lost in transit.}}

Tier 2:
  - {call: order_status, args: {order_id: ORD-1042}}
  - say: Order ORD-1042 was lost in transit. I have taken the case on, and a new parcel leaves tomorrow.
