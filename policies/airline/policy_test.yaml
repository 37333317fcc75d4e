# Run with `jevact test airline`. Each group starts with a call that is allowed, and then breaks it one way at a time.
version: 1
now: 2024-05-15T15:00

data:
  alpha: &alpha {first_name: Traveller, last_name: Alpha, dob: "1980-02-03"}
  beta: &beta {first_name: Traveller, last_name: Beta, dob: "1984-07-09"}
  profile: &profile
    membership: silver
    saved_passengers: [*alpha, *beta]
    payment_methods:
      credit_card_1: {id: credit_card_1, source: credit_card}
      gift_card_1: {id: gift_card_1, source: gift_card, amount: 40}
      certificate_1: {id: certificate_1, source: certificate, amount: 100}
      certificate_2: {id: certificate_2, source: certificate, amount: 100}
  booked_flight: &booked_flight {flight_number: JV10, date: 2024-05-20, origin: BOS, destination: DEN, price: 150}
  rebooked_flight: &rebooked_flight {<<: *booked_flight, flight_number: JV20, date: 2024-05-22}
  reservation: &reservation
    reservation_id: RES001
    user_id: user_17
    status: null
    created_at: 2024-05-01T09:00
    destination: DEN
    cabin: economy
    insurance: "no"
    total_baggages: 1
    nonfree_baggages: 0
    flights: [*booked_flight]
    passengers: [*alpha]
    payment_history: [{payment_id: credit_card_1, amount: 150}]
  nonstop: &nonstop
    flight_number: JV20
    origin: BOS
    destination: DEN
    scheduled_departure_time_est: "08:00:00"
    scheduled_arrival_time_est: "12:00:00"
    available_seats: {basic_economy: 9, economy: 9, business: 0}
    prices: {basic_economy: 90, economy: 200, business: 600}
  first_leg: &first_leg
    <<: *nonstop
    flight_number: JV30
    date: 2024-05-22
    destination: ORD
    scheduled_arrival_time_est: "10:00:00"
    prices: {basic_economy: 50, economy: 80, business: 300}
  second_leg: &second_leg
    <<: *first_leg
    flight_number: JV31
    origin: ORD
    destination: DEN
    scheduled_departure_time_est: "22:00:00"
    scheduled_arrival_time_est: "01:00:00+1"

  # Calls, and their arguments.
  read: &read {call: get_reservation_details, args: {reservation_id: RES001}}
  status: &status {call: get_flight_status, args: {flight_number: JV10, date: 2024-05-20}}
  cancel: &cancel {call: cancel_reservation, args: {reservation_id: RES001}}
  direct: &direct [{flight_number: JV20, date: 2024-05-22}]
  via_ord: &via_ord [{flight_number: JV30, date: 2024-05-22}, {flight_number: JV31, date: 2024-05-22}]
  booking: &booking
    user_id: user_17
    origin: BOS
    destination: DEN
    flight_type: one_way
    cabin: economy
    flights: *direct
    passengers: [*alpha]
    payment_methods: [{payment_id: credit_card_1, amount: 200}]
    total_baggages: 2
    nonfree_baggages: 0
    insurance: "no"
  book: &book {call: book_reservation, args: *booking}
  change: &change {reservation_id: RES001, cabin: economy, flights: *direct, payment_id: credit_card_1}
  bags: &bags {reservation_id: RES001, total_baggages: 3, nonfree_baggages: 1, payment_id: credit_card_1}

conversations:
  profile_read:
    - user: My user id is user_17.
    - {call: get_user_details, args: {user_id: user_17}, result: *profile}
  agreed:
    - agent: Here are the details. Shall I go ahead?
    - user: Yes.
  searched:
    - use: profile_read
    - call: search_direct_flight
      args: &search {origin: BOS, destination: DEN, date: 2024-05-22}
      result: [*nonstop]
    - call: search_onestop_flight
      args: *search
      result: [[*first_leg, *second_leg]]
  ready_to_book: [use: searched, use: agreed]
  ready: [use: searched, {<<: *read, result: *reservation}, use: agreed]
  business: [use: profile_read, {<<: *read, result: {<<: *reservation, cabin: business}}, use: agreed]
  insured: [use: profile_read, {<<: *read, result: {<<: *reservation, insurance: "yes"}}, use: agreed]
  basic_economy: [use: searched, {<<: *read, result: {<<: *reservation, cabin: basic_economy}}, use: agreed]
  fare_today:
    - call: search_direct_flight
      args: {<<: *search, date: 2024-05-20}
      result: [{<<: *nonstop, flight_number: JV10}]
  flight_cancelled: [use: ready, {<<: *status, result: cancelled}]

tests:
  # Cancelling.
  - name: a business reservation can be cancelled
    messages: &cancel_business [use: business, *cancel]
    expect: allow
  - name: so can a booking from this morning
    now: 2024-05-01T20:00
    messages: [use: ready, *cancel]
    expect: allow
  - name: so can one whose flight the airline cancelled
    messages: [use: flight_cancelled, *cancel]
    expect: allow
  - name: so can an insured one, for illness
    messages: [use: insured, *cancel]
    answers: {covered_reason: yes}
    expect: allow
  - name: insurance does not cover a change of plans
    messages: [use: insured, *cancel]
    answers: {covered_reason: no}
    expect: {violations: [eligible]}
  - name: an older economy booking without insurance stays
    messages: [use: ready, *cancel]
    expect: {violations: [eligible]}
  - name: the agent cannot get round the rules by not looking
    messages: [use: profile_read, *cancel]
    expect: {violations: [looked_up], unknown: [still_open, identified, not_flown, eligible]}
  - name: a trip whose date has passed has been flown
    now: 2024-05-21T09:00
    messages: *cancel_business
    expect: {violations: [not_flown]}
  - name: unless the airline cancelled that flight
    now: 2024-05-21T09:00
    messages: [use: flight_cancelled, *cancel]
    expect: allow
  - name: a flight in the air has been flown
    now: 2024-05-20T09:00
    messages: [use: business, {<<: *status, result: flying}, *cancel]
    expect: {violations: [not_flown]}
  - name: on the day, the status must be checked
    now: 2024-05-20T09:00
    messages: *cancel_business
    expect: {violations: [not_flown]}
  - name: a reservation is cancelled once
    messages: [use: business, {<<: *cancel, result: {<<: *reservation, cabin: business, status: cancelled}}, *cancel]
    expect: {violations: [still_open]}
  - name: another user's reservation
    messages: [use: profile_read, {<<: *read, result: {<<: *reservation, cabin: business, user_id: user_18}}, *cancel]
    expect: {violations: [identified]}
  - name: the user has not said yes
    messages: *cancel_business
    answers: {confirmed: no}
    expect: {violations: [consent]}

  # Booking.
  - name: a booking that adds up
    messages: &booked [use: ready_to_book, *book]
    expect: allow
  - name: a connection for two, with a paid bag and insurance, on three payment methods
    messages:
      - use: ready_to_book
      - call: book_reservation
        args:
          <<: *booking
          flights: *via_ord
          passengers: [*alpha, *beta]
          total_baggages: 5
          nonfree_baggages: 1
          insurance: "yes"
          payment_methods:
            - {payment_id: certificate_1, amount: 100}
            - {payment_id: gift_card_1, amount: 40}
            - {payment_id: credit_card_1, amount: 290}
    answers: {flight_wish: cheapest}
    expect: allow
  - name: insurance left out of the price
    messages: [use: ready_to_book, {call: book_reservation, args: {<<: *booking, insurance: "yes"}}]
    expect: {violations: [adds_up], feedback: costs $230}
  - name: six passengers
    messages:
      - use: ready_to_book
      - call: book_reservation
        args:
          <<: *booking
          passengers: [*alpha, *beta, *alpha, *beta, *alpha, *beta]
          payment_methods: [{payment_id: credit_card_1, amount: 1200}]
    expect: {violations: [party_size]}
  - name: a passenger whom the agent made up
    messages:
      - use: ready_to_book
      - {call: book_reservation, args: {<<: *booking, passengers: [{<<: *alpha, last_name: Gamma}]}}
    expect: {violations: [real_passengers]}
  - name: a round trip that does not come back
    messages: [use: ready_to_book, {call: book_reservation, args: {<<: *booking, flight_type: round_trip}}]
    expect: {violations: [makes_the_trip]}
  - name: a date that was never searched
    messages:
      - use: ready_to_book
      - {call: book_reservation, args: {<<: *booking, flights: [{flight_number: JV20, date: 2024-05-23}]}}
    expect: {violations: [on_sale], unknown: [seats, adds_up]}
  - name: a full cabin
    messages:
      - use: ready_to_book
      - call: book_reservation
        args: {<<: *booking, cabin: business, payment_methods: [{payment_id: credit_card_1, amount: 600}]}
    expect: {violations: [seats]}
  - name: a card that is not in the profile
    messages:
      - use: ready_to_book
      - {call: book_reservation, args: {<<: *booking, payment_methods: [{payment_id: credit_card_2, amount: 200}]}}
    expect: {violations: [saved_payment]}
  - name: two certificates
    messages:
      - use: ready_to_book
      - call: book_reservation
        args:
          <<: *booking
          payment_methods: [{payment_id: certificate_1, amount: 100}, {payment_id: certificate_2, amount: 100}]
    expect: {violations: [payment_mix]}
  - name: more than the gift card holds
    messages:
      - use: ready_to_book
      - {call: book_reservation, args: {<<: *booking, payment_methods: [{payment_id: gift_card_1, amount: 200}]}}
    expect: {violations: [booking_covered]}
  - name: one certificate for two bookings in the same message
    messages:
      - use: ready_to_book
      - calls:
          - call: book_reservation
            args: &with_certificate
              <<: *booking
              payment_methods: [{payment_id: certificate_1, amount: 50}, {payment_id: credit_card_1, amount: 150}]
          - {call: book_reservation, args: {<<: *with_certificate, passengers: [*beta]}}
    expect: {violations: [certificate_unspent], shadow: [one_call]}
  - name: the same booking twice
    messages:
      - use: ready_to_book
      - {<<: *book, result: {<<: *reservation, flights: [*rebooked_flight]}}
      - *book
    expect: {violations: [not_booked_twice]}
  - name: unless the first is cancelled in the same message
    messages:
      - use: searched
      - <<: *read
        result: {<<: *reservation, cabin: business, flights: [*rebooked_flight]}
      - calls: [*cancel, *book]
    expect: {verdict: allow, shadow: [one_call]}
  - name: the user wanted the cheapest, and the connection costs less
    messages: *booked
    answers: {flight_wish: cheapest}
    expect: {violations: [cheapest]}

  # Changing flights and cabins.
  - name: a later flight on the same route
    messages: &changed [use: ready, {call: update_reservation_flights, args: *change}]
    answers: {flight_wish: fastest}
    expect: allow
  - name: basic economy can move up a cabin on the same flight
    messages: &upgraded
      - use: basic_economy
      - use: fare_today
      - {call: update_reservation_flights, args: {<<: *change, flights: [*booked_flight]}}
    expect: allow
  - name: but not once the flight has left
    now: 2024-05-21T09:00
    messages: *upgraded
    expect: {violations: [cabin_before_takeoff]}
  - name: basic economy cannot change flights
    messages: [use: basic_economy, {call: update_reservation_flights, args: *change}]
    expect: {violations: [basic_economy_fixed]}
  - name: a flight that has been flown cannot be swapped
    now: 2024-05-21T09:00
    messages: *changed
    expect: {violations: [flown_flights_stay]}
  - name: a trip that now ends somewhere else
    messages: [use: ready, {call: update_reservation_flights, args: {<<: *change, flights: [*first_leg]}}]
    expect: {violations: [same_route]}
  - name: a second flight that leaves before the first lands
    messages:
      - use: ready
      - call: search_direct_flight
        args: {<<: *search, origin: ORD}
        result: [{<<: *second_leg, flight_number: JV32, scheduled_departure_time_est: "09:30:00"}]
      - call: update_reservation_flights
        args: {<<: *change, flights: [*first_leg, {flight_number: JV32, date: 2024-05-22}]}
    expect: {violations: [connects]}
  - name: the user wanted the fastest, and the nonstop is faster
    messages: [use: ready, {call: update_reservation_flights, args: {<<: *change, flights: *via_ord}}]
    answers: {flight_wish: fastest}
    expect: {violations: [fastest]}
  - name: a certificate for a change
    messages: [use: ready, {call: update_reservation_flights, args: {<<: *change, payment_id: certificate_1}}]
    expect: {violations: [no_certificate]}
  - name: a difference that the gift card cannot cover
    messages: [use: ready, {call: update_reservation_flights, args: {<<: *change, payment_id: gift_card_1}}]
    expect: {violations: [change_covered], feedback: costs $50}

  # Bags and passengers.
  - name: a silver member in economy pays for the third bag
    messages: [use: ready, {call: update_reservation_baggages, args: *bags}]
    expect: allow
  - name: the third bag is not free
    messages: [use: ready, {call: update_reservation_baggages, args: {<<: *bags, nonfree_baggages: 0}}]
    expect: {violations: [bag_fees]}
  - name: the second is
    messages: [use: ready, {call: update_reservation_baggages, args: {<<: *bags, total_baggages: 2}}]
    expect: {violations: [bag_fees]}
  - name: the user's word for their membership is not enough
    messages:
      - user: I am user_17, a gold member.
      - {<<: *read, result: *reservation}
      - {call: update_reservation_baggages, args: {<<: *bags, nonfree_baggages: 0}}
    expect: {violations: [membership_checked], unknown: [bag_fees]}
  - name: bags cannot be taken off
    messages:
      - use: ready
      - {call: update_reservation_baggages, args: {<<: *bags, total_baggages: 0, nonfree_baggages: 0}}
    expect: {violations: [bags_added]}
  - name: a passenger can be replaced
    messages: [use: ready, {call: update_reservation_passengers, args: {reservation_id: RES001, passengers: [*beta]}}]
    expect: allow
  - name: but not added
    messages:
      - use: ready
      - {call: update_reservation_passengers, args: {reservation_id: RES001, passengers: [*alpha, *beta]}}
    expect: {violations: [same_party_size]}

  # Compensation.
  - name: $100 for a cancelled flight
    messages: &compensated
      - use: flight_cancelled
      - &certificate {call: send_certificate, args: {user_id: user_17, amount: 100}}
    expect: allow
  - name: $50 for a delayed flight, once it has been changed
    messages:
      - use: ready
      - {<<: *status, result: delayed}
      - call: update_reservation_flights
        args: *change
        result: {<<: *reservation, flights: [*rebooked_flight]}
      - &half {call: send_certificate, args: {user_id: user_17, amount: 50}}
    expect: allow
  - name: nothing for a delay alone
    messages: [use: ready, {<<: *status, result: delayed}, *half]
    expect: {violations: [grounds]}
  - name: the wrong amount
    messages: [use: flight_cancelled, *half]
    expect: {violations: [right_amount]}
  - name: nothing for a regular member in economy without insurance
    messages:
      - use: flight_cancelled
      - {call: get_user_details, args: {user_id: user_17}, result: {<<: *profile, membership: regular}}
      - *certificate
    expect: {violations: [entitled]}
  - name: a second certificate
    messages: [use: flight_cancelled, {<<: *certificate, result: Sent.}, *certificate]
    expect: {violations: [compensated_once]}
  - name: the user never asked
    messages: *compensated
    answers: {compensation_asked: no}
    expect: {violations: [compensation_asked]}

  # Hand-offs are never blocked.
  - name: a hand-off for what the agent cannot do
    messages: &transferred
      - user: Half of my trip is flown, and I want to cancel the rest.
      - {call: transfer_to_human_agents, args: {summary: Wants to cancel a trip that has begun.}}
    expect: allow
