# The report, in Markdown.  Its file is written anew after each row, so an interrupted run keeps what
# it has measured.
package Bench::Report;

use strict;
use warnings;

use Bench::Deadline qw(failures);
use Carp            qw(croak);
use IO::Handle;

# The file must be open for appending.
sub new {
	my ($class, $file, $conditions) = @_;
	return bless { file => $file, conditions => $conditions, tables => [] }, $class;
}

sub add_table {
	my ($self, $title, @headings) = @_;
	push @{ $self->{tables} }, { title => $title, headings => \@headings, lines => [] };
	return;
}

# Adds lines of cells to the last table.  A line may be changed until the next save.
sub add_lines {
	my ($self, @lines) = @_;
	push @{ $self->{tables}[-1]{lines} }, @lines;
	return;
}

sub tables {
	my ($self) = @_;
	return grep { @{ $_->{lines} } } @{ $self->{tables} };
}

sub format_table {
	my ($table) = @_;
	my $width = @{ $table->{headings} };
	my ($headings, @lines) =
	  map { '| ' . join(' | ', @{$_}, (q{}) x ($width - @{$_})) . " |\n" } $table->{headings}, @{ $table->{lines} };

	return join q{}, "## $table->{title}\n\n", $headings, '|---' x $width . "|\n", @lines;
}

sub text {
	my ($self) = @_;
	my $failures = join q{}, map { "- $_\n" } failures();

	return join "\n", $self->{conditions}, (map { format_table($_) } $self->tables),
	  $failures ? "## Failures\n\n$failures" : ();
}

sub save {
	my ($self) = @_;
	my $file = $self->{file};

	truncate $file, 0 and $file->print($self->text) and $file->flush or croak "could not write the report: $!";
	return;
}

1;
