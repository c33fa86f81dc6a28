# frozen_string_literal: true

# A cache whose entries last for a few generations, and so die old.

CATALOG = Array.new(100_000) { |number| { id: number, name: "item #{number}" } }
CACHE = {} # rubocop:disable Style/MutableConstant
ENTRIES = 20_000
made = 0

run(lambda do |_env|
  500.times do
    made += 1
    entry = { text: "text #{made}" * (made % 40), tags: [made.to_s] }
    CACHE["key #{made}"] = entry.merge!(itself: entry)
    CACHE.shift if CACHE.size > ENTRIES
  end
  [200, { "content-type" => "text/plain", "content-length" => "2" }, ["ok"]]
end)
