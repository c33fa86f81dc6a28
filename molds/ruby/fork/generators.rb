# frozen_string_literal: true

module Refork
  # Reseeds, in each fork, the random generators that were made with no seed.
  module Generators
    @unseeded = ObjectSpace::WeakMap.new

    class << self
      def watch = Wrapper.around(Random, %i[initialize], "Generators.made")

      def made(random, arguments, _block)
        yield.tap { @unseeded[random] = random if arguments.empty? && Refork.main_ractor? }
      end

      def reseed
        Random.srand
        @unseeded.keys.reject(&:frozen?).each { |random| random.send(:refork_initialize) }
      end
    end
  end
end
