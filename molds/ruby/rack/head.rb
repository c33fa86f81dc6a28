# frozen_string_literal: true

module Refork
  # Turns Rack's headers into the strings of a reply. The monitor judges whether they are valid HTTP.
  module Head
    class << self
      # An empty reason phrase, then a name and a value for each line. Yields a `rack.hijack` handler.
      def fields(headers)
        fields = [""]
        headers.each do |name, value|
          name = name.to_s
          if name.start_with?("rack.")
            yield value if name == "rack.hijack" && block_given?
          elsif name.bytesize != 6 || name.casecmp("status") != 0 # CGI's way to give the status
            add(fields, name, value)
          end
        end
        fields
      end

      # The first value of the header with this lower-case name.
      def value(fields, name)
        index = 1
        index += 2 until index >= fields.size || fields[index].casecmp(name)&.zero?
        fields[index + 1]
      end

      private

      # Rack 3 gives several lines as an array, and Rack 2 as one string with newlines.
      def add(fields, name, value)
        case value
        when String
          return fields.push(name, value) unless value.include?("\n")

          value.b.split("\n") { |line| fields.push(name, line) }
        when Array then value.each { |line| add(fields, name, line) }
        else add(fields, name, value.to_s) unless value.nil?
        end
      end
    end
  end
end
