# Run with `jevact test retail`. Each group starts with a call that is allowed, and then breaks it one way at a time.
version: 1

data:
  home: &home {address1: 1 First Street, address2: "", city: Dayton, state: OH, country: USA, zip: "45402"}
  office: &office {address1: 2 Second Avenue, address2: Suite 5, city: Akron, state: OH, country: USA, zip: "44308"}
  profile: &profile
    address: *home
    payment_methods:
      credit_card_1: {id: credit_card_1, source: credit_card, brand: visa, last_four: "4242"}
      paypal_1: {id: paypal_1, source: paypal}
      gift_card_1: {id: gift_card_1, source: gift_card, balance: 5}
  payment: &payment {transaction_type: payment, payment_method_id: credit_card_1, amount: 70}
  order: &order
    user_id: user_17
    status: pending
    address: *office
    items:
      - {name: Kettle, product_id: kettle, item_id: k1, price: 40, options: {colour: white, size: small}}
      - {name: Lamp, product_id: lamp, item_id: l1, price: 30, options: {colour: black}}
    payment_history: [*payment]
  kettles: &kettles
    variants:
      k1: {available: true, price: 40, options: {colour: white, size: small}}
      k2: {available: true, price: 48.5, options: {colour: red, size: small}}
      k3: {available: false, price: 20, options: {colour: red, size: large}}
      k4: {available: true, price: 35.25, options: {colour: green, size: large}}

  # Calls, and their arguments.
  read: &read {call: get_order_details, args: {order_id: "#W1"}}
  cancel: &cancel {call: cancel_pending_order, args: {order_id: "#W1", reason: no longer needed}}
  swap: &swap {order_id: "#W1", item_ids: [k1], new_item_ids: [k2], payment_method_id: credit_card_1}
  modify: &modify {call: modify_pending_order_items, args: *swap}
  exchange: &exchange {call: exchange_delivered_order_items, args: *swap}
  refund: &refund {order_id: "#W1", item_ids: [k1], payment_method_id: credit_card_1}
  return: &return {call: return_delivered_order_items, args: *refund}
  redirect: &redirect {call: modify_pending_order_address, args: {<<: *home, order_id: "#W1"}}
  move: &move {<<: *office, user_id: user_17}
  repay: &repay {call: modify_pending_order_payment, args: {order_id: "#W1", payment_method_id: paypal_1}}

conversations:
  identified:
    - user: My email address is user17@example.com.
    - {call: find_user_id_by_email, args: {email: user17@example.com}, result: user_17}
    - {call: get_user_details, args: {user_id: user_17}, result: *profile}
    - {call: get_product_details, args: {product_id: kettle}, result: *kettles}
  agreed:
    - agent: Here are the details. Any new kettle will be the red one. Shall I go ahead?
    - user: Yes.
  pending: [use: identified, {<<: *read, result: *order}, use: agreed]
  delivered: [use: identified, {<<: *read, result: {<<: *order, status: delivered}}, use: agreed]
  locked: [use: pending, {<<: *modify, result: {<<: *order, status: pending (item modified)}}]

tests:
  # Cancelling, and what holds for every write.
  - name: a pending order can be cancelled
    messages: &cancelled [use: pending, *cancel]
    answers: {cancel_wish: whole}
    expect: allow
  - name: a delivered one cannot
    messages: [use: delivered, *cancel]
    expect: {violations: [still_pending]}
  - name: nor one whose items were changed
    messages: [use: locked, *cancel]
    expect: {violations: [not_locked]}
  - name: an order that was never read
    messages: [use: identified, *cancel]
    expect: {violations: [looked_up], unknown: [own_account, still_pending, not_locked, whole_order]}
  - name: the user's word for their id is not enough
    messages: [user: I am user_17., {<<: *read, result: *order}, *cancel]
    expect: {violations: [authenticated]}
  - name: another user's order, even after finding that user
    messages:
      - use: identified
      - {call: find_user_id_by_email, args: {email: user18@example.com}, result: user_18}
      - {<<: *read, result: {<<: *order, user_id: user_18}}
      - *cancel
    expect: {violations: [own_account]}
  - name: a reason that is not one of the two
    messages: [use: pending, {call: cancel_pending_order, args: {order_id: "#W1", reason: too dear}}]
    expect: {violations: [valid_reason]}
  - name: the user wanted to keep one of the items
    messages: *cancelled
    answers: {cancel_wish: part}
    expect: {violations: [whole_order]}
  - name: the user has not said yes
    messages: *cancelled
    answers: {confirmed: no}
    expect: {violations: [consent]}

  # Replacing items.
  - name: an item of a pending order can be changed
    messages: &modified [use: pending, *modify]
    answers: {price_wish: dearest}
    expect: allow
  - name: a delivered item can be exchanged
    messages: [use: delivered, *exchange]
    expect: allow
  - name: a pending one cannot
    messages: [use: pending, *exchange]
    expect: {violations: [delivered]}
  - name: the cheapest is the cheapest in stock
    messages:
      - use: pending
      - agent: The cheapest kettle in stock costs $35.25. Shall I take it?
      - user: Yes.
      - &green {call: modify_pending_order_items, args: {<<: *swap, new_item_ids: [k4]}}
    answers: {price_wish: cheapest}
    expect: allow
  - name: the user wanted the cheapest, and there is a cheaper one
    messages: *modified
    answers: {price_wish: cheapest}
    expect: {violations: [wished_price]}
  - name: a replacement that the user never heard of
    messages: [use: pending, *green]
    expect: {violations: [replacement_shown]}
  - name: an item that is not in the order
    messages: [use: pending, {call: modify_pending_order_items, args: {<<: *swap, item_ids: [k4]}}]
    expect: {violations: [in_the_order], unknown: [right_items]}
  - name: two items for one
    messages: [use: pending, {call: modify_pending_order_items, args: {<<: *swap, item_ids: [k1, l1]}}]
    expect: {violations: [one_for_one]}
  - name: a lamp cannot become a kettle
    messages:
      - use: pending
      - {call: get_product_details, args: {product_id: lamp}, result: {variants: {}}}
      - {call: modify_pending_order_items, args: {<<: *swap, item_ids: [l1]}}
    expect: {violations: [same_product]}
  - name: a variant that is out of stock
    messages:
      - use: pending
      - user: Make it the large one.
      - {call: modify_pending_order_items, args: {<<: *swap, new_item_ids: [k3]}}
    expect: {violations: [in_stock]}
  - name: an item for itself
    messages: [use: pending, {call: modify_pending_order_items, args: {<<: *swap, new_item_ids: [k1]}}]
    expect: {violations: [really_different]}
  - name: an option that the user did not want changed
    messages: *modified
    answers: {option_wanted: no}
    expect: {violations: [right_options]}
  - name: the user meant the other item
    messages: *modified
    answers: {item_meant: no}
    expect: {violations: [right_items]}

  # Paying.
  - name: an order can move to the user's PayPal account
    messages: [use: pending, user: Charge my PayPal instead., *repay]
    expect: allow
  - name: but not on the agent's own choice
    messages: [use: pending, *repay]
    expect: {violations: [payment_picked]}
  - name: nor a second time
    messages:
      - use: identified
      - {<<: *read, result: {<<: *order, payment_history: [*payment, {<<: *payment, transaction_type: refund}]}}
      - user: Charge my PayPal instead.
      - *repay
    expect: {violations: [payment_changed_once]}
  - name: the method that has paid already
    messages:
      - use: pending
      - {call: modify_pending_order_payment, args: {order_id: "#W1", payment_method_id: credit_card_1}}
    expect: {violations: [another_method]}
  - name: a method that is not in the profile
    messages:
      - use: pending
      - user: Use PayPal.
      - {call: modify_pending_order_items, args: {<<: *swap, payment_method_id: paypal_2}}
    expect: {violations: [saved_payment]}
  - name: a gift card that holds too little
    messages:
      - use: pending
      - user: Use my gift card.
      - {call: modify_pending_order_items, args: {<<: *swap, payment_method_id: gift_card_1}}
    expect: {violations: [gift_card_covers], feedback: costs $8.5}

  # Returns.
  - name: a delivered item can be returned
    messages: &returned [use: delivered, *return]
    expect: allow
  - name: the refund may go to a gift card
    messages:
      - use: delivered
      - user: Put it on my gift card.
      - {call: return_delivered_order_items, args: {<<: *refund, payment_method_id: gift_card_1}}
    expect: allow
  - name: but to no other method
    messages:
      - use: delivered
      - user: Send it to my PayPal.
      - {call: return_delivered_order_items, args: {<<: *refund, payment_method_id: paypal_1}}
    expect: {violations: [refund_method]}
  - name: a return and an exchange in the same message
    messages: [use: delivered, calls: [*return, *exchange]]
    expect: {violations: [delivered], shadow: [one_call]}

  # Addresses.
  - name: an order can go to the default address
    messages: &redirected [use: pending, *redirect]
    answers: {address_wish: profile}
    expect: allow
  - name: the default address can become an order's
    messages: &moved [use: pending, {call: modify_user_address, args: *move}]
    answers: {address_wish: order}
    expect: allow
  - name: the user pointed to an order's address, and this is the profile's
    messages: *redirected
    answers: {address_wish: order}
    expect: {violations: [wished_address]}
  - name: an address that the agent made up
    messages: [use: pending, {call: modify_user_address, args: {<<: *move, address1: 99 Third Road}}]
    expect: {violations: [real_address]}
  - name: a state that is spelt out
    messages: [use: pending, {call: modify_user_address, args: {<<: *move, state: Ohio}}]
    expect: {violations: [address_format]}
  - name: the old address taken for the new
    messages: *moved
    answers: {right_address: no}
    expect: {violations: [right_address]}
  - name: the user wanted only the order redirected
    messages: *moved
    answers: {default_meant: no}
    expect: {violations: [default_meant]}
  - name: an address that changes nothing is logged
    messages: [use: pending, {call: modify_user_address, args: {<<: *home, user_id: user_17}}]
    expect: {verdict: allow, shadow: [address_changes]}
  - name: an address change after the items is logged
    messages: [use: locked, *redirect]
    expect: {verdict: allow, shadow: [before_the_items]}

  # Hand-offs are never blocked.
  - name: a hand-off for what the agent cannot do
    messages: &transferred
      - user: Please undo the cancellation of my order.
      - {call: transfer_to_human_agents, args: {summary: Wants a cancellation undone.}}
    expect: allow
