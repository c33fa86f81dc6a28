inherit_from: ../../.rubocop.yml

# A server outlives whatever app code raises, also a LoadError or a SystemStackError.
Lint/RescueException:
  Enabled: false
