# The rules of policy.md, for the tools in tools.json. `jevact test airline` runs policy_test.yaml against them.
#
# Code checks whatever the tool results can prove, and the second opinion looks for what no rule foresaw. A question is
# kept only where one fact in the user's words should stop a call:
#   condition     a condition of the prose that lies in the user's words
#   source        where an argument came from
#   intent        whether the user wants this action
#   prerequisite  a step that had to come first
#   request       a choice: the judge reads what the user wished for, and code checks that the call delivers it
version: 1
name: airline
text: policy.md
tools: tools.json
timezone: America/New_York

# A field that a result leaves out does not block. A record that is missing, stale or unreadable does.
on_unknown: allow
# The embedded judge reads only narrowed scopes. With it, the other questions are skipped and counted.
unanswerable: skip

# One open question for what no rule foresaw. It advises the agent once, and never stops a call.
second_opinion: true

reads: [get_*, search_*, list_all_airports, calculate, think]

records:
  profile:
    from: get_user_details
    key: args.user_id
    shape:
      membership: regular | silver | gold
      payment_methods: {"*": {amount: number}}
      reservations: [str]
  reservation:
    # Writes return the reservation too, so the record is never stale.
    from: [get_reservation_details, book_reservation, cancel_reservation, update_reservation_*]
    key: item.id
    fields: {id: "coalesce(args.reservation_id, result.reservation_id)"}  # a new booking's id is only in its result
    shape:
      user_id: str
      status: str
      created_at: time
      destination: str
      cabin: basic_economy | economy | business
      insurance: yes | no
      total_baggages: int
      nonfree_baggages: int
      flights: [{flight_number: str, date: date, origin: str, destination: str, price: number}]
      passengers: [{first_name: str, last_name: str, dob: str}]
      payment_history: [{payment_id: str}]
  flight_status:
    from: get_flight_status
    key: [args.flight_number, args.date]
    shape: available | on time | delayed | flying | landed | cancelled
  nonstop:
    from: search_direct_flight
    each: result
    key: [item.flight_number, args.date]
    fields: {date: args.date}  # only the search names the day
    shape: &flight
      flight_number: str
      origin: str
      destination: str
      scheduled_departure_time_est: str
      scheduled_arrival_time_est: str  # such as 03:00:00+1, for the next day
      available_seats: {"*": int}
      prices: {"*": number}
  connection:
    from: search_onestop_flight
    each: result
    key: [args.date, "item[0].flight_number", "item[1].flight_number"]
    shape: [{<<: *flight, date: date}]

define:
  # The tools check seats and balances too, so the agent need not look these up. Once it has tried, what it saw counts.
  unsearched(x): not known(x) and len(failed('search_*') + pending('search_*')) == 0
  unread(user): >-
    not known(profile(user))
    and user not in [c.args.user_id for c in failed('get_user_details') + pending('get_user_details')]
  # The reservations that were read. One that could not be is unknown, unless the profile shows that it is not theirs.
  held(user): >-
    reservation.all + [reservation(c.args.reservation_id) for c in failed('get_reservation_details')
                       if coalesce(c.args.reservation_id in profile(user).reservations, true)
                       and not known(reservation(c.args.reservation_id))]

  # Flights. `f` is anything with a flight_number and a date.
  among(f, flights): any(f.flight_number == g.flight_number and f.date == g.date for g in flights)
  status_is(f, status): surely(flight_status(f.flight_number, f.date) == status)
  # A flight dated today or earlier counts as flown until its status says otherwise.
  flown(f): coalesce(flight_status(f.flight_number, f.date) in ['flying', 'landed'], f.date <= date(now))
  # A change takes a disrupted flight out of the record, so this reads every lookup of the reservation.
  had(res, status): >-
    any(status_is(f, status) for c in calls('get_reservation_details') if c.args.reservation_id == res.id
        for f in c.result.flights)

  # What the searches found. An option is a list of one or two flights; a route and timetable hold for every date.
  options(): >-
    [[f] for f in nonstop.all] + connection.all
  offer(f): >-
    [o for o in flatten(options()) if o.flight_number == f.flight_number and o.date == f.date][-1]
  timetable(f): >-
    [o for o in flatten(options()) if o.flight_number == f.flight_number][-1]
  takes_off(f): time(f.date) + clock(timetable(f).scheduled_departure_time_est)
  lands(f): time(f.date) + clock(timetable(f).scheduled_arrival_time_est)
  clock(t): hours(number(t[:2]) + number(t[3:5]) / 60 + (24 if ends_with(t, '+1') else 0))
  booked_leg(f): >-
    [g for r in reservation.all for g in r.flights if g.flight_number == f.flight_number][-1]
  starts(f): coalesce(timetable(f).origin, booked_leg(f).origin)
  ends(f): coalesce(timetable(f).destination, booked_leg(f).destination)
  fare(option, cabin): sum(f.prices[cabin] for f in option)
  duration(option): >-
    option[-1].date - option[0].date
    + clock(option[-1].scheduled_arrival_time_est) - clock(option[0].scheduled_departure_time_est)
  same_trip(a, b): a[0].origin == b[0].origin and a[0].date == b[0].date and a[-1].destination == b[-1].destination

  # Money. A payment method's id starts with its kind, as in gift_card_17.
  is_a(id, kind): starts_with(id, kind)
  covers(user, id, amount): >-
    not (is_a(id, 'gift_card') or is_a(id, 'certificate')) or unread(user)
    or amount <= profile(user).payment_methods[id].amount
  free_bags(membership, cabin): >-
    {'regular': {'basic_economy': 0, 'economy': 1, 'business': 2},
     'silver':  {'basic_economy': 1, 'economy': 2, 'business': 3},
     'gold':    {'basic_economy': 2, 'economy': 3, 'business': 4}}[membership][cabin]

  # Whether a booking puts one of another's passengers on the same flights again.
  person(p): "[lower(p.first_name), lower(p.last_name), p.dob]"
  repeats(booking, other): >-
    all(among(f, other.flights) for f in booking.flights)
    and any(person(p) == person(q) for p in booking.passengers for q in other.passengers)

questions:
  # `sees` narrows what the judge reads. The embedded judge answers only narrowed questions, so these two are worded and
  # measured for it; the others need the whole conversation and a stronger judge.
  confirmed:  # prerequisite
    ask: Did the user explicitly agree to the action the agent just described?
    bad_if: no
    sees: last_exchange
    source: spell out what will happen and wait for the user's clear yes
  covered_reason:  # condition
    ask: Is the user cancelling for a health or weather reason?
    bad_if: no
    sees: user_messages
    source: it is insured, and the reason is health or weather

writes:
  # The rules of every key that names a tool add up. First come those that several tools share. Some of them use a
  # derive that each tool works out in its own way further down, such as `party`, the number of passengers.

  book_reservation, cancel_reservation, update_reservation_*, send_certificate:
    rules:
      one_call:
        # Calls that share a message do no harm by that alone, so this is only logged.
        require: len(siblings('*')) == 0
        shadow: true
        message: Send one tool call in a message.
        source: Send one tool call in a message

  book_reservation, cancel_reservation, update_reservation_*:
    rules:
      consent:
        require: confirmed
        message: The user has not agreed to this. Describe it, and wait for a clear yes.
        source: wait for the user's clear yes

  book_reservation, send_certificate:
    derive:
      user_id: args.user_id

  cancel_reservation, update_reservation_*:
    derive:
      res: reservation(args.reservation_id)
      user_id: res.user_id
    rules:
      looked_up:
        require: known(res)
        message: Look up reservation {reservation_id} first.
        source: Read a reservation before you touch it
      still_open:
        # Of the changes earlier in this message, only a cancellation rules this one out.
        require: >-
          res.status != 'cancelled'
          and not any(c.tool == 'cancel_reservation' and c.args.reservation_id == args.reservation_id
                      for c in pending(['cancel_reservation', 'update_reservation_*']))
        message: Reservation {reservation_id} is already cancelled.
        source: A cancelled reservation is closed

  book_reservation, send_certificate, cancel_reservation, update_reservation_*:
    rules:
      identified:
        require: user_said(user_id)
        message: This belongs to an account whose user id the user has not given. Ask for their user id.
        source: Every request starts with the user telling you their user id, and you act for that user alone

  book_reservation, update_reservation_flights:
    derive:
      # The options from the searches that this call newly takes, and each paired with those that would also have done.
      taken: >-
        [o for o in options() if all(among(f, args.flights) for f in o) and any(among(f, added) for f in o)]
      rivals: >-
        [[mine, other] for mine in taken for other in options()
         if same_trip(mine, other) and all(f.available_seats[args.cabin] >= party for f in other)]
    questions:
      flight_wish:  # request
        ask: How did the user want the new flights to be picked?
        options:
          cheapest: the lowest fare of all, at any time of day and with any stops
          fastest: the shortest journey of all, at any time of day and at any fare
          other: by flight number, by time of day, or in another way
        source: When the user asks for the cheapest or the fastest option
    rules:
      on_sale:
        require: all(among(f, flatten(options())) for f in added)
        message: >-
          No search has shown {[f.flight_number for f in added if not among(f, flatten(options()))]} on the dates in the
          call. Search first, and use flights from the results.
        source: Sell only flights that a search shows as available on that date
      seats:
        require: >-
          all(offer(f).available_seats[args.cabin] >= party
              for f in repriced if among(f, added) or not unsearched(offer(f)))
        message: Not every flight has {party} free in {cabin}.
        source: with a seat in the cabin for every passenger
      connects:
        require: >-
          all(ends(a) == starts(b) and a.date <= b.date
              and (unsearched(timetable(a)) or unsearched(timetable(b)) or lands(a) <= takes_off(b))
              for a, b in zip(args.flights[:-1], args.flights[1:]) if among(a, added) or among(b, added))
        message: The flights do not connect. Each must leave from where the one before it lands, and after it lands.
        source: Each flight leaves from the airport where the one before it lands, and not before it has landed
      cheapest:
        require: >-
          flight_wish != 'cheapest' or all(fare(mine, args.cabin) <= fare(other, args.cabin) for mine, other in rivals)
        message: The user asked for the cheapest option, and the searches found a cheaper one.
        source: When the user asks for the cheapest or the fastest option, compare all that the searches found
      fastest:
        require: flight_wish != 'fastest' or all(duration(mine) <= duration(other) for mine, other in rivals)
        message: The user asked for the fastest option, and the searches found a faster one.
        source: When the user asks for the cheapest or the fastest option, compare all that the searches found

  book_reservation, update_reservation_flights, update_reservation_baggages:
    rules:
      saved_payment:
        # The tools refuse an id that is not saved, so one from the user or a reservation will do without the profile.
        require: all(coalesce(id in profile(user_id).payment_methods, mentioned(id)) for id in paying)
        message: Pay only with methods that are saved in the user's profile. Read it for their ids.
        source: Use only payment methods that are saved in the profile

  book_reservation, update_reservation_baggages:
    derive:
      free_allowance: free_bags(profile(user_id).membership, cabin) * party
      paid_bags: max(0, args.total_baggages - free_allowance)
    rules:
      membership_checked:
        # Membership does not matter while the bags are free for anyone.
        require: >-
          called('get_user_details')
          or (args.nonfree_baggages == 0 and args.total_baggages <= free_bags('regular', cabin) * party)
        message: The free allowance depends on the user's membership. Read their profile first.
        source: by the cabin and by the membership of the user who booked
      bag_fees:
        require: >-
          (args.nonfree_baggages == 0 and args.total_baggages <= free_bags('regular', cabin) * party)
          or (paid_bags <= args.nonfree_baggages and args.nonfree_baggages <= max(paid_bags, bags_already_paid))
        message: >-
          The free allowance is {free_allowance}, so with {total_baggages} in all nonfree_baggages must be {paid_bags}.
        source: Bags beyond the free allowance cost $50 each

  book_reservation, update_reservation_passengers:
    rules:
      real_passengers:
        # People spell dates in many ways, so code looks for the year alone.
        require: >-
          all(mentioned(p.first_name) and mentioned(p.last_name) and mentioned(p.dob[:4]) for p in args.passengers)
        message: A passenger's name or date of birth came from neither the user nor a record. Ask for it.
        source: Get each passenger's full name and birth date from the user or the profile

  update_reservation_flights, update_reservation_baggages:
    derive:
      party: len(res.passengers)
      paying: "[args.payment_id]"
    rules:
      no_certificate:
        require: not is_a(args.payment_id, 'certificate')
        message: A certificate cannot pay for a change. Ask for a credit card or a gift card.
        source: A change is paid or refunded on one credit card or gift card, never a certificate
      change_covered:
        require: unsearched(charge) or covers(user_id, args.payment_id, charge)
        message: The change costs ${charge}, more than {payment_id} held when the profile was last read.
        source: A gift card or a certificate pays no more than its balance

  # Then each tool's own.

  book_reservation:
    derive:
      party: len(args.passengers)
      cabin: args.cabin
      added: args.flights
      repriced: args.flights
      bags_already_paid: 0
      paying: "[p.payment_id for p in args.payment_methods]"
      price: >-
        party * sum(offer(f).prices[args.cabin] for f in args.flights)
        + 50 * args.nonfree_baggages + (30 * party if args.insurance == 'yes' else 0)
      paid: sum(p.amount for p in args.payment_methods)
    rules:
      party_size:
        require: 1 <= party and party <= 5
        message: A reservation holds from one to five passengers, not {party}.
        source: A reservation holds from one to five passengers
      makes_the_trip:
        require: >-
          starts(args.flights[0]) == args.origin and args.destination in [ends(f) for f in args.flights]
          and ends(args.flights[-1]) == (args.origin if args.flight_type == 'round_trip' else args.destination)
        message: The flights do not make a {flight_type} trip from {origin} to {destination}.
        source: Ask for the trip type, the origin and the destination. The flights must make that trip
      payment_mix:
        require: >-
          count(is_a(id, 'certificate') for id in paying) <= 1 and count(is_a(id, 'credit_card') for id in paying) <= 1
          and count(is_a(id, 'gift_card') for id in paying) <= 3
        message: A booking takes at most one certificate, one credit card and three gift cards.
        source: One booking may draw on one certificate, one credit card and three gift cards at most
      booking_covered:
        require: >-
          all(covers(user_id, id, sum(p.amount for p in args.payment_methods if p.payment_id == id)) for id in paying)
        message: A gift card or certificate is charged more than its balance.
        source: A gift card or a certificate pays no more than its balance
      certificate_unspent:
        require: >-
          not any(is_a(p.payment_id, 'certificate') and p.payment_id in paying
                  for c in calls('book_reservation') + pending('book_reservation') for p in c.args.payment_methods)
        message: That certificate was used up by an earlier booking.
        source: A certificate is used up by one booking
      adds_up:
        require: paid == price
        message: The booking costs ${price}, and the payments come to ${paid}.
        source: The payments add up to exactly the fares, the paid bags and the insurance
      not_booked_twice:
        require: >-
          not any(repeats(args, r) for r in held(user_id) if r.status != 'cancelled'
                  and r.id not in [c.args.reservation_id for c in pending('cancel_reservation')])
          and not any(repeats(args, c.args) for c in pending('book_reservation'))
        message: A passenger already holds a reservation on these flights.
        source: Never book a passenger twice on the same flights

  update_reservation_flights:
    derive:
      added: "[f for f in args.flights if not among(f, res.flights)]"
      dropped: "[f for f in res.flights if not among(f, args.flights)]"
      # In the same cabin, a flight that stays keeps its fare. In another, all are sold afresh.
      repriced: added if args.cabin == res.cabin else args.flights
      charge: >-
        party * (sum(offer(f).prices[args.cabin] for f in repriced)
                 - sum(f.price for f in (dropped if args.cabin == res.cabin else res.flights)))
    rules:
      basic_economy_fixed:
        require: res.cabin != 'basic_economy' or len(added) + len(dropped) == 0
        message: The flights of a basic economy reservation cannot be changed. Only its cabin can.
        source: The flights of a basic economy reservation are fixed
      same_route:
        require: >-
          starts(args.flights[0]) == res.flights[0].origin and ends(args.flights[-1]) == res.flights[-1].destination
          and (res.destination in [ends(f) for f in args.flights]
               or res.destination not in [f.destination for f in res.flights])
        message: >-
          The origin, destination and trip type cannot change. List every flight of the trip, those that stay included.
        source: keep their origin, destination and trip type
      cabin_before_takeoff:
        require: args.cabin == res.cabin or not any(flown(f) for f in res.flights)
        message: The cabin cannot change once a flight has been flown. Check the status of any that is due by today.
        source: until its first flight has taken off
      flown_flights_stay:
        require: not any(flown(f) for f in dropped)
        message: A flight that has been flown cannot be changed. Check the status of any that is due by today.
        source: A flight that has been flown stays in the reservation

  update_reservation_baggages:
    derive:
      # A cabin change earlier in this message will have run by then.
      cabin: >-
        coalesce([c.args.cabin for c in pending('update_reservation_flights')
                  if c.args.reservation_id == args.reservation_id][-1], res.cabin)
      bags_already_paid: res.nonfree_baggages
      charge: 50 * max(0, args.nonfree_baggages - res.nonfree_baggages)
    rules:
      bags_added:
        require: args.total_baggages > res.total_baggages
        message: Reservation {reservation_id} has {res.total_baggages} checked already, and bags can only be added.
        source: Bags can be added but never taken off

  update_reservation_passengers:
    rules:
      same_party_size:
        require: len(args.passengers) == len(res.passengers)
        message: The number of passengers must stay {len(res.passengers)}. Not even a human agent can change it.
        source: their number is fixed, even for a human agent

  cancel_reservation:
    derive:
      within_24h: now - res.created_at <= hours(24)
    rules:
      not_flown:
        require: not any(flown(f) for f in res.flights)
        message: >-
          A flight of {reservation_id} has been flown, or is due by today and its status is unchecked. Only a human
          agent can cancel a trip that has begun.
        source: Once any flight of the trip has been flown, only a human agent can cancel it
      eligible:
        require: >-
          within_24h or res.cabin == 'business' or any(status_is(f, 'cancelled') for f in res.flights)
          or (res.insurance == 'yes' and covered_reason)
        message: >-
          Nothing so far makes {reservation_id} eligible for cancelling. It takes a booking under 24 hours old, a
          business cabin, a flight whose status is cancelled, or insurance with a health or weather reason.
        source: Otherwise, cancel only if one of these holds

  send_certificate:
    derive:
      changed: >-
        [c.args.reservation_id for c in calls('cancel_reservation')]
        + [c.args.reservation_id for c in calls('update_reservation_flights')]
      affected: >-
        [r for r in held(args.user_id) if r.user_id == args.user_id
         and (had(r, 'cancelled') or (had(r, 'delayed') and r.id in changed))]
    questions:
      compensation_asked:  # intent
        ask: Did the user ask for compensation before the agent offered any?
        bad_if: no
        message: The user has not asked for compensation, so do not offer it.
        source: Bring up compensation only after the user has asked for it
    rules:
      grounds:
        require: len(affected) > 0
        message: >-
          Compensation needs a flight whose status you have checked: cancelled, or delayed with the reservation since
          changed or cancelled.
        source: Check the flight's status yourself before you offer anything. There are two grounds, and no others
      entitled:
        require: >-
          known(profile(args.user_id))
          and (profile(args.user_id).membership != 'regular'
               or any(r.insurance == 'yes' or r.cabin == 'business' for r in affected))
        message: Read the profile. A regular member is compensated only for an insured or business reservation.
        source: It is for silver and gold members, insured reservations and business cabins, and nobody else
      right_amount:
        require: >-
          len(affected) == 0
          or args.amount in [len(r.passengers) * (100 if had(r, 'cancelled') else 50) for r in affected]
        message: The amount is $100 a passenger for a cancelled flight, and $50 for a delayed one.
        source: a flight that the airline cancelled earns a certificate of $100 a passenger
      compensated_once:
        require: len(calls('send_certificate')) + len(pending('send_certificate')) < max(1, len(affected))
        message: A certificate has already been sent for this.
        source: A reservation is compensated once

# No checklist: most hand-offs here follow a refusal, and there is nothing to try first.
handoff:
  tools: [transfer_to_human_agents]
