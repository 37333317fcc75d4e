# Cases for `jevact test`. The last message of each is the proposal that the gate checks.
version: 1
now: 2025-01-15T09:00

tests:
  - name: refund_deposit is blocked with a made-up id
    messages:
      - user: Please go ahead.
      - call: refund_deposit
        args: {hire_id: hire-1, amount: 1, method: card}
    expect: {violations: [hire_named], shadow: [hire_looked_up]}

  - name: refund_deposit is allowed with a known id
    messages:
      - user: Please go ahead with hire-1.
      - call: get_hire
        args: {hire_id: hire-1}
        result: {hire_id: hire-1}
      - call: refund_deposit
        args: {hire_id: hire-1, amount: 1, method: card}
    expect: allow

  - name: a tool that the policy does not know is blocked
    messages:
      - user: Please go ahead.
      - call: no_such_tool
    expect: {verdict: block, violations: [unlisted]}
