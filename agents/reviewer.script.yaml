# Written for the change to reviewer-example/coupons.py that reviewer.test.yaml shows.
Bugs:
  - {call: read_file, args: {path: coupons.py}}
  - say: "coupons.py line 6 takes the percentage as a fraction, so SAVE20 makes the total negative."

Security:
  - {call: grep, args: {pattern: COUPONS}}
  - say: Nothing here lets anyone in.

Editor:
  - say: {findings: [{file: checkout.py, line: 40, severity: severe, reason: The total can be negative.}]}
  - say: {findings: [{file: coupons.py, line: 6, severity: severe, reason: "20 is used as 2000%, so the shop pays the customer."}]}
