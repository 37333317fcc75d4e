# Written by `jevact tune`. To undo a drop, delete its line.
version: 1
engine: keywords
policy: bikes
drop:
  refund_deposit:
    promised: failed a rule on 100 of 100 correct calls (100.0%)
drop_steps:
  battery: open at 30 of 30 first hand-offs of solved runs (100.0%)
threshold: 0.5
calibration:
  slope: 2.999
  intercept: -2.338
  temperature: 1.0
