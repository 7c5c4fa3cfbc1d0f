# The router runs for real, and none of these messages is one of its examples.
team: switchboard.yaml

cases:
  - {name: a late parcel, user: My parcel has still not arrived, expect: {last_agent: Delivery}}
  - {name: a double charge, user: My card was charged twice, expect: {last_agent: Payments}}
  - {name: opening hours, user: What time do you close on Sunday?, expect: {last_agent: Shops}}
  - {name: a greeting, user: Good afternoon!, expect: {last_agent: Front desk}}
  - {name: off topic, user: Who won the cricket last night?, expect: {last_agent: Front desk}}
  - {name: another language, user: ¿Dónde está mi pedido?, expect: {last_agent: Front desk}}
  - name: two requests
    user: My card was charged twice. Also, are you open on Sunday?
    expect: {last_agent: Front desk}
