# frozen_string_literal: true

module Refork
  # A Tempfile that a worker made is its own, so its forks must not unlink it under each other.
  module Tempfiles
    class << self
      def watch
        Wrapper.around(Tempfile, %i[initialize], "Tempfiles.made")
        Wrapper.around(Tempfile, %i[unlink delete], "Tempfiles.unlink")
      end

      # What `Cleanup.forks` was when it was made, if it is a Tempfile.
      def forks_before(object)
        case object
        when Tempfile then object.instance_variable_get(:@refork_forks)
        end
      end

      def made(tempfile, *)
        tempfile.instance_variable_set(:@refork_forks, Cleanup.forks)
        yield.tap { Origins.note_io(tempfile.__getobj__) }
      end

      def unlink(tempfile, *, &)
        forks = forks_before(tempfile)
        forks&.positive? ? Cleanup.guard(forks != Cleanup.forks, &) : yield
      end
    end
  end
end
