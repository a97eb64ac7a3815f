class FenceInvoices < ActiveRecord::Migration[6.1]
  def up
    add_column :invoices, :fence_token, :bigint
    execute "SELECT lockfence.protect('invoices', lock => 'billing')"
  end

  def down
    execute "SELECT lockfence.unprotect('invoices')"
    remove_column :invoices, :fence_token
  end
end
