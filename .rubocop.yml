AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false
  Exclude: ["target/**/*", "fuzz/**/*", "dist/**/*"]

Layout/LineLength:
  Max: 110

Style/StringLiterals:
  EnforcedStyle: double_quotes

Style/StringLiteralsInInterpolation:
  EnforcedStyle: double_quotes

Style/Documentation:
  Exclude: ["tests/**/*"]

# Test apps keep state in globals on purpose, to show what a fork inherits.
Style/GlobalVars:
  Exclude: ["tests/**/*"]

Metrics/AbcSize:
  Max: 30

Metrics/BlockLength:
  Exclude: ["tests/**/*"]

Metrics/ClassLength:
  Max: 200

Metrics/ModuleLength:
  Max: 200

Metrics/CyclomaticComplexity:
  Max: 12

Metrics/PerceivedComplexity:
  Max: 12

Metrics/MethodLength:
  Max: 25
