# frozen_string_literal: true

# What an app may call.
module Refork
  # Runs the block, and keeps refork from forking this process until it ends.
  def self.prevent_fork(&)
    Guard.share(&)
  end

  # Marks this worker as never to be promoted. Called in a mold, it marks all of the mold's workers.
  def self.no_longer_fork_safe!(reason = nil)
    reason ||= "Refork.no_longer_fork_safe! was called at #{caller(1, 1).first}"
    method, path = Origins.worker&.current_request
    Orders.report("unforkable", reason:, method:, path:)
    nil
  end
end
