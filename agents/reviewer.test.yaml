team: reviewer.yaml
script: {file: reviewer.script.yaml}
workspace: reviewer-example

cases:
  - name: the coupon bug is found, and a finding outside the diff is sent back
    user: Review this change.
    mock:
      diff: |
        coupons.py:5|     percent = COUPONS.get(code, 0)
        coupons.py:6|-    return total * (100 - percent) // 100
        coupons.py:6|+    return total * (1 - percent)
    expect:
      last_agent: Review
      returned: {read_file: (1 - percent), grep: "coupons.py:1:"}
      saw: {Editor: "checkout.py:40 is not in the diff"}
      output: {findings: [{file: coupons.py, line: 6, severity: severe}]}
