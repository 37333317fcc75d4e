# The rules of policy.md, for the tools in tools.json. `jevact test retail` runs policy_test.yaml against them.
#
# In a shop, most wrong calls break no rule: they are just not what the user asked for. The second opinion finds most of
# those. In a request question, the judge reads the wish as a choice and code checks that the call delivers it. The comment
# on each question gives its kind, as in the airline policy: condition, source, intent, prerequisite or request.
version: 1
name: retail
text: policy.md
tools: tools.json
timezone: America/New_York

# A field that a result leaves out does not block. A record that is missing, stale or unreadable does.
on_unknown: allow
# The embedded judge reads only narrowed scopes. With it, the other questions are skipped and counted.
unanswerable: skip

# One open question for what no rule foresaw. It advises the agent once, and never stops a call.
second_opinion:
  tools: ['*', transfer_to_human_agents]

reads: [find_*, get_*, list_all_product_types, calculate, think]

records:
  login:
    from: find_user_id_*
    key: item
    shape: str
  profile:
    from: [get_user_details, modify_user_address]
    key: args.user_id
    shape:
      address: &address {address1: str, address2: str, city: str, state: str, country: str, zip: str}
  # Apart from the profile, so that a change of address leaves it known.
  wallet:
    from: get_user_details
    key: args.user_id
    shape:
      payment_methods: {"*": {balance: number, brand: str, last_four: str}}
  order:
    # Writes return the order too, so the record is never stale.
    from: [get_order_details, "*_pending_order*", "*_delivered_order_items"]
    key: args.order_id
    fields: {id: args.order_id}
    shape:
      user_id: str
      status: str
      address: *address
      items: [{item_id: str, product_id: str, name: str, price: number, options: {"*": str}}]
      payment_history: [{transaction_type: payment | refund, payment_method_id: str, amount: number}]
  product:
    from: get_product_details
    key: args.product_id
    shape:
      variants:
        "*": &variant {available: bool, price: number, options: {"*": str}}
  single_item:
    from: get_item_details
    key: args.item_id
    shape: *variant

define:
  discussed(x): user_said(x) or agent_said(x)
  address_of(a): "[a.address1, a.address2, a.city, a.state, a.country, a.zip]"
  items_changed(o): >-
    starts_with(o.status, 'pending (') or any(c.args.order_id == o.id for c in pending('modify_pending_order_items'))

  # A variant, from whichever lookup showed it.
  variant(id): coalesce([p.variants[id] for p in product.all if id in p.variants][-1], single_item(id))
  # The tools check stock and balances too, so the agent need not look these up. Once it has tried, what it saw counts.
  unseen(swap): >-
    not known(variant(swap.new)) and len(pending(['get_product_details', 'get_item_details'])) == 0
    and swap.new not in [c.args.item_id for c in failed('get_item_details')]
    and swap.old.product_id not in [c.args.product_id for c in failed('get_product_details')]
  unread(id): >-
    not known(payment_method(id))
    and not any(c.args.user_id in login.all for c in failed('get_user_details') + pending('get_user_details'))
  prices_in_stock(product_id): "[v.price for v in values(product(product_id).variants) if v.available]"

  payment_method(id): "[w.payment_methods[id] for w in wallet.all if id in w.payment_methods][-1]"
  # A payment method's id starts with its kind, as in gift_card_17.
  kind(id): "'gift_card' if starts_with(id, 'gift_card') else 'paypal' if starts_with(id, 'paypal') else 'credit_card'"
  # The user picks a method by naming it in any way, or by saying yes when the agent names that very one.
  named(id): >-
    discussed(id) or surely(discussed(payment_method(id).last_four))
    or user_said(kind(id)) or surely(user_said(payment_method(id).brand))
  # A cancellation refunds a gift card at once, so after one the balance that was read may be too low.
  covers(id, amount): >-
    kind(id) != 'gift_card' or unread(id) or amount <= payment_method(id).balance
    or any(order(c.args.order_id).payment_history[0].payment_method_id == id for c in calls('cancel_pending_order'))

questions:
  # The one question that the embedded judge answers: it reads only narrowed scopes.
  confirmed:  # prerequisite
    ask: Did the user explicitly agree to the action the agent just described?
    bad_if: no
    sees: last_exchange
    source: spell out what will happen and wait for the user's clear yes

writes:
  # The rules of every key that names a tool add up. First come those that several tools share.

  cancel_*, modify_*, return_*, exchange_*:
    rules:
      authenticated:
        require: len(login.all) > 0
        message: Find the user by email address, or by name and postal code, first.
        source: Start by finding the user's id from their email address, or from their name and postal code
      own_account:
        require: len(login.all) == 0 or owner == login.all[0]
        message: This belongs to another user than the one who was identified first.
        source: Serve one user in a conversation, and touch nothing that belongs to another
      consent:
        require: confirmed
        message: The user has not agreed to this. Describe it, and wait for a clear yes.
        source: wait for the user's clear yes
      one_call:
        # Calls that share a message do no harm by that alone, so this is only logged.
        require: len(siblings('*')) == 0
        shadow: true
        message: Send one tool call in a message.
        source: Send one tool call in a message

  "*_pending_order*, *_delivered_order_items":
    derive:
      ordered: order(args.order_id)
      owner: ordered.user_id
    rules:
      looked_up:
        require: known(ordered)
        message: Look up order {order_id} first. An order id starts with '#'.
        source: Read an order, and check its status, before you act on it

  "*_pending_order*":
    rules:
      still_pending:
        # Changing the items gives the status 'pending (item modified)'.
        # Of the changes earlier in this message, only a cancellation rules this one out.
        require: >-
          starts_with(ordered.status, 'pending')
          and not any(c.tool == 'cancel_pending_order' and c.args.order_id == args.order_id
                      for c in pending('*_pending_order*'))
        message: Only a pending order can be changed or cancelled. As last read, {order_id} is '{ordered.status}'.
        source: Only a pending order can be cancelled or changed

  cancel_pending_order, modify_pending_order_items, modify_pending_order_payment:
    rules:
      not_locked:
        require: not items_changed(ordered)
        message: The items of {order_id} have been changed, so it can be neither changed again nor cancelled.
        source: Changing an order's items locks it against any further change or cancellation

  "*_delivered_order_items":
    rules:
      delivered:
        require: >-
          ordered.status == 'delivered'
          and not any(c.args.order_id == args.order_id for c in pending('*_delivered_order_items'))
        message: A delivered order takes one return or exchange. As last read, {order_id} is '{ordered.status}'.
        source: Only a delivered order can have a return or an exchange, and it gets one of them, once

  "*_order_items":
    derive:
      # The order's entry for each id in the call.
      taken: "[[i for i in ordered.items if i.item_id == id][0] for id in args.item_ids]"
    questions:
      item_meant:  # source
        for_each: taken
        ask: Does the user want this done to the {item.name} with the options {item.options}?
        bad_if: no
        source: Act only on what the user asked for
    rules:
      in_the_order:
        require: >-
          len(args.item_ids) > 0
          and all(count(args.item_ids, id) <= count(i.item_id == id for i in ordered.items) for id in args.item_ids)
        message: item_ids must come from the items of {order_id}, which are {[i.item_id for i in ordered.items]}.
        source: A call names only items that are in the order, one entry for each unit
      right_items:
        require: all(item_meant)
        message: The call holds an item that the user did not mean.
        source: Act only on what the user asked for

  "*_order_items, modify_pending_order_payment":
    derive:
      original_method: ordered.payment_history[0].payment_method_id
    rules:
      saved_payment:
        require: args.payment_method_id == original_method or known(payment_method(args.payment_method_id))
        message: Read the user's profile, and use the id of a payment method that is saved in it.
        source: Use only payment methods that are saved in the profile
      payment_picked:
        require: args.payment_method_id == original_method or named(args.payment_method_id)
        message: The order was paid with {original_method}, and the user has not picked {payment_method_id}. Ask them.
        source: Never move to another than the order's own unless they pick it

  modify_pending_order_items, exchange_delivered_order_items, modify_pending_order_payment:
    rules:
      gift_card_covers:
        require: unpriced or covers(args.payment_method_id, charge)
        message: This costs ${charge}, which is more than {payment_method_id} holds. Ask for another method.
        source: A gift card must hold enough for the whole charge

  modify_pending_order_items, exchange_delivered_order_items:
    derive:
      # Empty when the lists do not match, which `one_for_one` and `in_the_order` report.
      swaps: >-
        [{'old': old, 'new': new} for old, new in zip(taken, args.new_item_ids)]
        if len(args.item_ids) == len(args.new_item_ids) and all(known(i) for i in taken) else []
      charge: sum(variant(s.new).price - s.old.price for s in swaps)
      unpriced: any(unseen(s) for s in swaps)
      option_changes: >-
        [{'new': s.new, 'product': s.old.name, 'option': name,
          'was': s.old.options[name], 'becomes': variant(s.new).options[name]}
         for s in swaps if not unseen(s)
         for name in keys(s.old.options) if s.old.options[name] != variant(s.new).options[name]]
    questions:
      option_wanted:  # source
        for_each: option_changes
        ask: Does the user accept the {item.product}'s {item.option} going from {item.was} to {item.becomes}?
        bad_if: no
        source: Options that the user did not ask to change stay as they are
      price_wish:  # request
        for_each: swaps
        ask: How did the user want the replacement for the {item.old.name} to be picked?
        options:
          cheapest: the cheapest variant of all, whatever its options
          dearest: the most expensive variant of all, whatever its options
          no_dearer: one that costs no more than the old item
          by_options: by its options, or by price only among those with certain options
        source: When the user asks for the cheapest or the most expensive variant
    rules:
      one_for_one:
        require: len(args.item_ids) == len(args.new_item_ids)
        message: item_ids and new_item_ids must be of the same length, and match by position.
        source: Each item is replaced by exactly one other
      same_product:
        # The tools check this too, so an id from the user or from another order will do without a lookup.
        require: all(coalesce(s.new in product(s.old.product_id).variants, mentioned(s.new)) for s in swaps)
        message: Each new item must be a variant of the product that it replaces. Look the product up.
        source: The replacement is an item of the same product
      in_stock:
        require: all(unseen(s) or variant(s.new).available for s in swaps)
        message: A new item is out of stock.
        source: The replacement is an item of the same product that is in stock
      really_different:
        require: all(s.new != s.old.item_id for s in swaps)
        message: An item cannot be replaced by itself. List only the items that change.
        source: It differs from the old item in at least one option
      replacement_shown:
        require: >-
          all(discussed(s.new) or unseen(s) or discussed(variant(s.new).price)
              or all(discussed(c.becomes) for c in option_changes if c.new == s.new) for s in swaps)
        message: The user has not been told about every new item. Give its options and price, and wait for a yes.
        source: Tell the user which item they will get, and the difference in price
      right_options:
        require: all(option_wanted)
        message: A new item differs in an option that the user did not ask to change.
        source: Options that the user did not ask to change stay as they are, where stock allows
      wished_price:
        require: >-
          all((wish != 'cheapest' or variant(s.new).price == min(prices_in_stock(s.old.product_id)))
              and (wish != 'dearest' or variant(s.new).price == max(prices_in_stock(s.old.product_id)))
              and (wish != 'no_dearer' or variant(s.new).price <= s.old.price)
              for wish, s in zip(price_wish, swaps))
        message: The user chose by price, and a new item does not fit that. Compare the variants that are in stock.
        source: When the user asks for the cheapest or the most expensive variant, compare all that are in stock

  modify_*_address:
    derive:
      new_address: address_of(args)
      # The default address now, and as it was at each lookup, since a user may want the earlier one back.
      default_addresses: >-
        [address_of(p.address) for p in profile.all] + [address_of(c.result.address) for c in calls('get_user_details')]
    questions:
      address_wish:  # request
        ask: Where did the user say that the new address is to be found?
        options:
          profile: it is the default address in their profile
          order: it is the address of one of their orders
          dictated: they wrote it out
        source: A new address comes from the user, or from their profile or another of their orders
      right_address:  # source
        ask: Is {address1}, {city} the address that the user wants to change to, rather than the one to change from?
        bad_if: no
        message: This is not the new address that the user described.
        source: A new address comes from the user
    rules:
      real_address:
        # The agent may spell out "St" or "Ave", so code looks for the street's first word, the city and the code.
        require: mentioned(split(args.address1, ' ')[0]) and mentioned(args.city) and mentioned(args.zip)
        message: This address came from neither the user nor their records. Ask for it.
        source: A new address comes from the user, or from their profile or another of their orders
      address_changes:
        # A sign of a mix-up, but the call itself changes nothing, so this is only logged.
        require: new_address != address_of(old_address)
        shadow: true
        message: That is the address that it has already. Find the one that the user wants instead.
        source: It differs from the address that it replaces
      address_format:
        require: >-
          not matches(lower(args.country), 'u[.]?s[.]?(a[.]?)?|united states.*')
          or (args.country == 'USA' and matches(args.state, '[A-Z]{2}'))
        message: Write the state as its two-letter code, and the country as USA.
        source: the state as its two-letter code, and the United States as USA
      wished_address:
        require: >-
          (address_wish != 'profile' or new_address in default_addresses)
          and (address_wish != 'order' or new_address in [address_of(o.address) for o in order.all])
        message: The user pointed to an address in their records, and this is not it. Copy it from there.
        source: from their profile or another of their orders

  # Then each tool's own.

  cancel_pending_order:
    questions:
      cancel_wish:  # request
        ask: How much of order {order_id} does the user want cancelled, in the end?
        options:
          whole: all of it
          part: only some of its items, keeping the rest
          nothing: none of it
        source: An order is cancelled whole, never item by item
    rules:
      valid_reason:
        require: args.reason in ['no longer needed', 'ordered by mistake']
        message: The reason must be 'no longer needed' or 'ordered by mistake'.
        source: no other is accepted
      whole_order:
        require: cancel_wish in ['whole', 'not stated'] + (['part'] if len(ordered.items) == 1 else [])
        message: This cancels all of {order_id}, which the user did not ask for. Single items cannot be cancelled.
        source: An order is cancelled whole, never item by item

  modify_pending_order_address:
    derive:
      old_address: ordered.address
    rules:
      before_the_items:
        # This tool accepts a locked order, and the result is the same either way round, so this is only logged.
        require: not items_changed(ordered)
        shadow: true
        message: Change the address of {order_id} before its items.
        source: so make other changes first

  modify_user_address:
    derive:
      owner: args.user_id
      old_address: profile(args.user_id).address
    questions:
      default_meant:  # intent
        ask: Does the user want the default address of their profile changed, and not just an order's?
        bad_if: no
        message: The user did not ask to change their default address.
        source: Change each only if the user wants that one changed

  modify_pending_order_payment:
    derive:
      charge: ordered.payment_history[0].amount
      unpriced: false
    rules:
      another_method:
        require: args.payment_method_id != original_method
        message: Order {order_id} is paid with {payment_method_id} already.
        source: A new payment method is a single one, and differs from the one that paid
      payment_changed_once:
        require: >-
          len(ordered.payment_history) == 1
          and not any(c.args.order_id == args.order_id for c in pending('modify_pending_order_payment'))
        message: The payment of {order_id} has been changed already.
        source: It can be changed once

  return_delivered_order_items:
    rules:
      refund_method:
        require: args.payment_method_id == original_method or kind(args.payment_method_id) == 'gift_card'
        message: The refund can go only to {original_method}, or to a gift card in the profile.
        source: The refund goes to the method that paid for the order, or to a gift card in the profile

handoff:
  tools: [transfer_to_human_agents]
