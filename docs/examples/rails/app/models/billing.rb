module Billing
  def self.run
    Grant.hold("billing", holder: "rails-worker") do |grant|
      Invoice.where(billed_by: nil).find_each do |invoice|
        grant.step { invoice.update!(billed_by: "rails-worker") }
      end
    end
  end
end
