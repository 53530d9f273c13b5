- id: skillauditor-scan
  name: skillauditor scan
  description: Fails unless every skill in the project is verified or locally approved.
  entry: skillauditor scan --project-only
  language: python
  pass_filenames: false
  # A skill can be revoked while no file changes.
  always_run: true
