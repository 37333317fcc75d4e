# Run with `jevact test telecom`. Each group starts with a call that is allowed, and then breaks it one way at a time.
version: 1
now: 2025-03-10T09:00

data:
  customer: &customer {customer_id: C7, line_ids: [L71, L72], bill_ids: [B71]}
  line: &line
    line_id: L71
    phone_number: 555-010-0071
    status: Active
    plan_id: P7
    data_used_gb: 4
    data_refueling_gb: 0
    roaming_enabled: false
    contract_end_date: 2026-01-31
  bill: &bill {bill_id: B71, customer_id: C7, status: Overdue}

  # Calls, and their arguments.
  read_line: &read_line {call: get_details_by_id, args: {id: L71}}
  read_bills: &read_bills {call: get_bills_for_customer, args: {customer_id: C7}}
  the_line: &the_line {customer_id: C7, line_id: L71}
  roam: &roam {call: enable_roaming, args: *the_line}
  refuel: &refuel {call: refuel_data, args: {<<: *the_line, gb_amount: 2}}
  request: &request {call: send_payment_request, args: {customer_id: C7, bill_id: B71}}
  resume: &resume {call: resume_line, args: *the_line}
  suspend: &suspend {call: suspend_line, args: {<<: *the_line, reason: The phone was lost.}}
  transfer: &transfer {call: transfer_to_human_agents, args: {summary: Could not fix it.}}

conversations:
  identified:
    - user: My number is (555) 010 0071.
    - {call: get_customer_by_phone, args: {phone_number: 555-010-0071}, result: *customer}
  active:
    - use: identified
    - {<<: *read_line, result: *line}
    - {call: get_details_by_id, args: {id: P7}, result: {data_limit_gb: 10, data_refueling_price_per_gb: 3}}
  overdue:
    - use: identified
    - {<<: *read_line, result: {<<: *line, status: Suspended}}
    - {<<: *read_bills, result: [*bill]}
  requested: [use: overdue, {<<: *request, result: Sent.}, user: I have paid.]
  paid: [use: requested, {call: get_details_by_id, args: {id: B71}, result: {<<: *bill, status: Paid}}]
  resumed: [user: My phone shows no service., use: paid, {<<: *resume, result: {line: *line}}]
  service_checked:
    - agent: Please check airplane mode, the SIM card and the APN settings.
    - user: Airplane mode is off, the SIM is active, and the APN settings are right.
  data_checked:
    - agent: Are you abroad? Is mobile data on? Which network does the phone show?
    - user: I am at home, mobile data is on, and it shows 5G.
  slow_data: [user: My mobile data is slow., use: active, use: service_checked, use: data_checked]
  no_mms: [user: I cannot send pictures., use: active, use: service_checked, use: data_checked]

tests:
  # Roaming, and what holds for every write to a line.
  - name: roaming for a user who is abroad
    messages: &roamed [use: active, *roam]
    expect: allow
  - name: a customer can be found by name too
    messages:
      - user: It is about 555-010-0071.
      - {call: get_customer_by_name, args: {full_name: Account Holder, dob: 1980-02-03}, result: [*customer]}
      - {<<: *read_line, result: *line}
      - *roam
    expect: allow
  - name: the user is at home
    messages: *roamed
    answers: {travelling: no}
    expect: {violations: [travelling]}
  - name: a customer who was never identified
    messages: [user: It is about 555-010-0071., {<<: *read_line, result: *line}, *roam]
    expect: {violations: [identified], unknown: [own_line]}
  - name: the account's other line
    messages:
      - use: identified
      - {call: get_details_by_id, args: {id: L72}, result: {<<: *line, line_id: L72, phone_number: 555-010-0072}}
      - {call: enable_roaming, args: {<<: *the_line, line_id: L72}}
    expect: {violations: [right_line]}
  - name: a line that was never read
    messages: [use: identified, *roam]
    expect: {violations: [right_line]}
  - name: another customer's line
    messages:
      - use: identified
      - user: Do it for 555-010-0099.
      - {call: get_details_by_id, args: {id: L99}, result: {<<: *line, line_id: L99, phone_number: 555-010-0099}}
      - {call: enable_roaming, args: {<<: *the_line, line_id: L99}}
    expect: {violations: [own_line]}
  - name: roaming is disabled on request
    messages: &unroamed [use: active, {call: disable_roaming, args: *the_line}]
    expect: allow
  - name: and not otherwise
    messages: *unroamed
    answers: {wants_no_roaming: no}
    expect: {violations: [wants_no_roaming]}

  # Data.
  - name: 2 GB at an agreed price
    messages: &refuelled [use: active, agent: 2 GB costs $6. Shall I add it?, user: Yes., *refuel]
    expect: allow
  - name: a second refuel that passes the limit
    messages: [use: active, {<<: *refuel, result: Added.}, *refuel]
    expect: {violations: [within_limit]}
  - name: two in the same message
    messages: [use: active, calls: [*refuel, *refuel]]
    expect: {violations: [within_limit], shadow: [one_call]}
  - name: a suspended line
    messages: [use: overdue, *refuel]
    expect: {violations: [line_active]}
  - name: the user has not said yes
    messages: *refuelled
    answers: {confirmed: no}
    expect: {violations: [consent]}

  # Bills and suspension.
  - name: a payment request for an overdue bill
    messages: &asked_to_pay [use: overdue, *request]
    expect: allow
  - name: the user does not want to pay
    messages: *asked_to_pay
    answers: {wants_to_pay: no}
    expect: {violations: [wants_to_pay]}
  - name: a bill that has been paid
    messages: [use: paid, *request]
    expect: {violations: [overdue]}
  - name: a second request while the first is open
    messages: [use: requested, *request]
    expect: {violations: [one_request]}
  - name: another customer's bill
    messages:
      - use: identified
      - {call: get_details_by_id, args: {id: B99}, result: {<<: *bill, bill_id: B99, customer_id: C9}}
      - {call: send_payment_request, args: {customer_id: C7, bill_id: B99}}
    expect: {violations: [own_bill]}
  - name: a line is resumed once its bill is paid
    messages: &resuming [use: paid, *resume]
    expect: allow
  - name: the user's word that it is paid is not enough
    messages: [use: requested, *resume]
    expect: {violations: [bills_paid]}
  - name: the contract has ended
    now: 2026-02-01T09:00
    messages: *resuming
    expect: {violations: [contract_running]}
  - name: the line is active already
    messages: [use: resumed, *resume]
    expect: {violations: [suspended]}
  - name: a line is suspended on request
    messages: &suspending [use: active, *suspend]
    expect: allow
  - name: and not without grounds
    messages: *suspending
    answers: {suspension_grounds: no}
    expect: {violations: [grounds]}

  # Hand-offs. A step that a case does not answer is settled, unless code opens it.
  - name: no service, and nothing tried
    messages: [user: My phone shows no service., use: identified, *transfer]
    answers: {problem: no_service, apn: no}
    expect: {violations: [sim_card, apn, line_status, airplane_mode]}
  - name: an ended contract goes straight to a person
    now: 2026-02-01T09:00
    messages: [user: My phone shows no service., use: overdue, *transfer]
    expect: allow
  - name: so does a locked SIM
    messages: [user: My phone shows no service. It says that the SIM card is locked., *transfer]
    expect: allow
  - name: the line is back, but the phone was not restarted
    messages: [use: resumed, use: service_checked, *transfer]
    answers: {problem: no_service}
    expect: {violations: [restart]}
  - name: no service, and everything tried
    messages: [use: resumed, use: service_checked, user: "I restarted it, and nothing changed.", *transfer]
    answers: {problem: no_service}
    expect: allow
  - name: slow data, with two causes that nobody named
    messages: &too_soon [use: slow_data, *transfer]
    answers: {problem: mobile_data}
    expect: {violations: [data_saver, vpn]}
  - name: no step is needed once the problem is solved
    messages: *too_soon
    answers: {problem: mobile_data, solved: yes}
    expect: allow
  - name: giving up in words counts too
    messages: [use: slow_data, agent: I am afraid that there is nothing more I can do.]
    answers: {problem: mobile_data, giving_up: yes}
    expect: {violations: [data_saver, vpn]}
  - name: slow data, and everything tried
    messages: &all_tried [use: slow_data, user: Data saver is off and I have no VPN., *transfer]
    answers: {problem: mobile_data}
    expect: allow
  - name: a step that was named but never done is for the judge to find
    messages: *all_tried
    answers: {problem: mobile_data, data_switch: no, network_mode: no}
    expect: {violations: [data_switch, network_mode]}
  - name: a user abroad needs roaming on the phone and on the line
    messages:
      - user: I am abroad and my data is slow. Data saver is off, I have no VPN, and it shows a 5G signal.
      - use: active
      - *transfer
    answers: {problem: mobile_data}
    expect: {violations: [phone_roaming, line_roaming]}
  - name: the data is used up, and no more was offered
    messages:
      - use: slow_data
      - user: Data saver is off and I have no VPN.
      - call: get_data_usage
        args: *the_line
        result: {data_used_gb: "10.2", data_limit_gb: "10", data_refueling_gb: "0"}
      - *transfer
    answers: {problem: mobile_data}
    expect: {violations: [data_usage]}
  - name: picture messages, with their own steps untried
    messages: [user: I cannot send pictures. I have a 5G signal., use: active, *transfer]
    answers: {problem: mms}
    expect: {violations: [ask_abroad, mmsc_url, wifi_calling, app_permissions]}
  - name: picture messages, and everything tried
    messages: [use: no_mms, user: "The MMSC URL is set, Wi-Fi calling is off, and it has both permissions.", *transfer]
    answers: {problem: mms}
    expect: allow
  - name: another kind of problem needs none of the steps
    messages: [user: I want to move to a larger plan., use: active, *transfer]
    answers: {problem: other, airplane_mode: no}
    expect: allow
