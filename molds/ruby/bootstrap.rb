# frozen_string_literal: true

# Run with `ruby -e`. The rest of the mold waits on descriptor 4.
unless RUBY_ENGINE == "ruby" && (RUBY_VERSION.split(".").map(&:to_i) <=> [3, 1]) >= 0
  abort "refork needs CRuby 3.1 or later, and this is #{RUBY_DESCRIPTION}"
end
IO.open(4, "rb", &:read).split("\0").each_slice(2).sort.each do |path, text|
  RubyVM::InstructionSequence.compile(text.force_encoding("UTF-8"), "(refork)/#{path}").eval
end
Refork::Main.run
