# yaml-language-server: $schema=schema.json
# Compare up to 300 treebanks, one file each in treebanks/.
compare:
  inputs: treebanks/
  by: path
  match_lengths: true
  drop: punct
  out: comparison
  report: comparison/report.html
save: comparison/pairs.jsonl
