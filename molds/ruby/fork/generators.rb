# frozen_string_literal: true

module Refork
  # Reseeds, in each fork, the random generators that were made with no seed, or with the time.
  module Generators
    # Seconds.
    JUST_NOW = 2

    @unseeded = ObjectSpace::WeakMap.new

    class << self
      def watch = Wrapper.around(Random, %i[initialize], "Generators.made")

      def made(random, arguments, _block)
        yield.tap { @unseeded[random] = random if fresh?(arguments) && Refork.main_ractor? }
      end

      def reseed
        Random.srand
        @unseeded.keys.reject(&:frozen?).each { |random| random.send(:refork_initialize) }
        reseed_sqlite
      end

      private

      # None, or the time in seconds, or in thousandths, millionths or billionths of one.
      def fresh?(arguments)
        return true if arguments.empty?

        seed = arguments.first
        seed.is_a?(Numeric) && (0..3).any? { |power| (seed.fdiv(1000**power) - Time.now.to_f).abs < JUST_NOW }
      end

      # SQLite notices a fork only when it opens a file.
      def reseed_sqlite
        Adapters.loaded("SQLite3::Database")&.new(File::NULL, readonly: true)&.close
      rescue StandardError
        nil
      end
    end
  end
end
