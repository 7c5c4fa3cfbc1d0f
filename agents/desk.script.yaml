Desk:
  - match: '246810'
    call: verify
    args: {email: asha@example.com, code: "246810"}
  - {match: '(?i)cracked', call: transfer_to_refunds}
  - {match: '246810', call: transfer_to_orders}
  - {match: '(?i)send back', call: search_help, args: {query: send back a jar}}
  - {match: '(?i)send back', say: You can return an unopened jar within 14 days.}
  - {match: '(?i)person|human', call: transfer_to_staff, repeat: true}
  - {say: Please give me your email and your six-digit code first., repeat: true}

Orders:
  - {call: get_order, args: {order_id: A1002}}
  - say: Your sourdough loaf is out for delivery, Asha.
  - {call: transfer_to_desk, repeat: true}

Refunds:
  - {call: get_order, args: {order_id: A1001}}
  - {match: '(?i)whole', call: issue_credit, args: {order_id: A1001, amount: 1200}}
  - {match: '(?i)whole', say: "I am sorry about the hamper, Asha. A colleague has looked at your credit."}
  - {match: '(?i)jar', call: issue_credit, args: {order_id: A1001, amount: 150}}
  - {match: '(?i)jar', say: "I am sorry about the jar, Asha. You have Rs 150 of credit."}
  - {match: '(?i)person|human', call: transfer_to_staff, repeat: true}
  - {say: Is there anything else that I can put right?, repeat: true}
