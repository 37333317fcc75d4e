version: 1
name: desk
tools: tools.json
refusal: That refund cannot be made.
reads: [get_order]
records:
  order:
    from: get_order
    key: args.id
    shape: {total: number, placed: time}
writes:
  refund:
    questions:
      agreed:
        ask: Did the user ask for this refund?
        bad_if: no
    rules:
      within_total:
        require: args.amount <= order(args.id).total
        message: "{args.amount} is more than the order's total."
      recent: now - order(args.id).placed <= days(30)
