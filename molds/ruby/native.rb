# frozen_string_literal: true

module Refork
  # The process's C functions and variables, through Fiddle. Each lookup gives nil where there is none.
  module Native
    class << self
      # The types are Fiddle's, such as `:long` and `:voidp`.
      def function(name, result, *arguments)
        found = address(name) or return

        fiddle::Function.new(found, arguments.map { |each| type(each) }, type(result), need_gvl: true)
      end

      def variable(name) = address(name)&.then { |found| fiddle::Pointer.new(found) }
      def address_of(object) = fiddle.dlwrap(object)
      def malloc(size) = fiddle.malloc(size)
      def realloc(address, size) = fiddle.realloc(address, size)
      def free(address) = fiddle.free(address)

      # Under another allocator, glibc's functions are still there, and describe a heap that is not in use.
      def glibc_malloc? = defines?("libc.so.6", "malloc")

      def address(name)
        fiddle && fiddle::Handle::DEFAULT[name]
      rescue StandardError
        nil
      end

      private

      def defines?(library, name)
        !fiddle.nil? && address(name) == fiddle::Handle.new(library)[name]
      rescue StandardError
        false
      end

      def type(name)
        return fiddle::Types.const_get(name.upcase) if fiddle.const_defined?(:Types)

        fiddle.const_get("TYPE_#{name.upcase}")
      end

      def fiddle = defined?(@fiddle) ? @fiddle : @fiddle = load_fiddle

      def load_fiddle
        # Newer Rubies warn that it is not in the Gemfile, and then refuse it.
        Refork.quietly { require "fiddle" }
        ::Fiddle
      rescue LoadError, StandardError
        borrow_fiddle
      end

      # Ruby 4.0 still ships the gem. Its extension is loaded and then hidden, so the app sees no change.
      def borrow_fiddle
        gems = File.join(RbConfig::CONFIG["rubylibprefix"], "gems", RbConfig::CONFIG["ruby_version"])
        path = Dir.glob("extensions/*/*/fiddle-1.*/fiddle.so", base: gems).max
        return if path.nil? || Object.const_defined?(:Fiddle)

        Refork.quietly { require File.join(gems, path) }
        $LOADED_FEATURES.reject! { |feature| feature.end_with?(path) }
        own = Object.send(:remove_const, :Fiddle)
        own.define_singleton_method(:last_error=) { |_| nil }
        own
      rescue LoadError, StandardError
        nil
      end
    end
  end
end
