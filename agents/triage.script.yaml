# Stands in for the model, so that triage.yaml runs without a key. Tools, servers and handoffs stay real.
Triage:
  - {match: "(?i)cracked|broken|without|missing", call: transfer_to_refunds}
  - {match: "(?i)where is|late", call: transfer_to_delivery}
  - {match: "(?i)close|open|hours", say: "Our Baner store closes at 9 pm, every day."}

Refunds:
  - {match: "(?i)cracked|broken|without|missing", call: lookup_order, args: {order_id: A1001}}
  - match: (?i)cracked|broken
    call: allergy_expert
    args: {input: Do the mango pickle or the kaju katli contain nuts or peanuts?}
  - match: (?i)cracked|broken
    say: >-
      I'm sorry about the jar. I can send a new mango pickle or give you a Rs 200 credit, as you prefer.
      The pickle has no nuts, though it contains mustard. Do take care with the kaju katli in the same hamper:
      it contains cashews and may contain peanuts.
  - match: (?i)without|missing
    say: I'm sorry that the walnut brownie was missing. Would you like a replacement or a Rs 200 credit?
  - {match: "(?i)credit", call: issue_credit, args: {order_id: A1001, amount: 200}}
  - {match: "(?i)credit", say: Thank you. I have passed on your request for a Rs 200 credit.}

Delivery:
  - {call: track_delivery, args: {order_id: A1001}}
  - say: Your hamper is two stops away, and should reach you by 6:20 pm.

Allergy expert:
  - calls:
      - {call: check_allergens, args: {product: mango pickle}}
      - {call: check_allergens, args: {product: kaju katli}}
  - say: The mango pickle has no nuts but contains mustard. The kaju katli contains cashews and may contain peanuts.
