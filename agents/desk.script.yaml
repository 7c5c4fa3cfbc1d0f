Desk:
  - match: '246810'
    call: verify
    args: {email: asha@example.com, code: "246810"}
  - {match: '(?i)cracked', call: transfer_to_refunds}
  - {match: '246810', call: transfer_to_orders}
  - {match: '(?i)send back', call: search_help, args: {query: send back a jar}}
  - {match: '(?i)send back', say: You can return an unopened jar within 14 days.}
  - say: Please give me your email and your six-digit code first.

Orders:
  - {call: get_order, args: {order_id: A1002}}
  - say: Your sourdough loaf is out for delivery, Asha.

Refunds:
  - {call: get_order, args: {order_id: A1001}}
  - {call: issue_credit, args: {order_id: A1001, amount: 150}}
  - say: I am sorry about the jar, Asha. You have Rs 150 of credit.
