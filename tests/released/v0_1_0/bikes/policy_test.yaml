version: 1
now: 2025-06-10T09:00

conversations:
  offered:
    - user: I brought hire H1 back undamaged. May I have my deposit?
    - call: get_hire
      args: {hire_id: H1}
      result: {hire_id: H1, status: returned, deposit: 80, ended: 2025-06-08}
    - agent: Shall I refund 80 to your card?

tests:
  - name: the deposit is refunded
    messages: &agreed
      - use: offered
      - user: Yes.
      - {call: refund_deposit, args: {hire_id: H1, amount: 80, method: card}}
    expect: allow

  - name: after 14 days it is too late
    now: 2025-07-01T09:00
    messages: *agreed
    expect: {verdict: block, violations: [in_time]}

  - name: the user did not agree
    messages: *agreed
    answers: {agreed: no}
    expect: {verdict: block, violations: [consent]}
