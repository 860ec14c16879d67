name: labelfactory
description: Verdicts for labelfactory
js_bundle: panel.js
operators:
  - accept
  - reject
  - reclassify
  - whole_track
  - confirm_rest
  - more_like_this
  - edit
  - next_round
