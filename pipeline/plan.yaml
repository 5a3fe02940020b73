# Written from params.yaml by the `plan` stage. Commit it; do not edit it.
plan:
  added: []
  each: {download: {}, extract: {}, hash-code: {}, scan: {}, train: {}}
  concepts: {}
  experiments: {}
  report: true
  sequences: {recipes: {}, seeds: []}
