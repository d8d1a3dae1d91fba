//! Volumes, tested with real mounts and real processes.

mod faults;
#[path = "../support/isolated.rs"]
mod isolated;
mod model;
mod mounted;
#[path = "../support/mod.rs"]
mod support;
mod users;

use std::process::ExitCode;

use isolated::named;

fn main() -> ExitCode {
    let tests = named![
        model::a_volume_agrees_with_a_plain_folder,
        model::a_power_loss_keeps_what_was_synced_and_nothing_else,
        model::a_torn_power_loss_keeps_what_was_synced_and_follows_its_seed,
        model::memory_follows_the_data_written,
        model::a_long_listing_survives_removals,
        faults::mapped_and_synchronous_writes_last_only_if_synced,
        faults::a_slow_disk_delays_each_sync,
        faults::a_stall_ends_with_a_heal_or_a_kill,
        faults::errors_reach_only_the_chosen_calls,
        faults::a_crash_point_cuts_the_power_before_or_after_its_call,
        faults::a_crash_point_fails_or_stalls_one_call,
        faults::a_call_that_waited_through_a_power_loss_takes_no_effect,
        faults::the_calls_are_counted_by_pattern,
        faults::sigkill_in_a_stall_leaves_nothing,
        faults::a_closed_device_is_explained,
        users::the_first_file_needs_no_root,
    ];
    let subjects = named![
        faults::mapping_writer,
        faults::stalled_lab,
        faults::lab_with_closed_device,
        users::first_file_writer,
        users::writer_with_open_device,
    ];
    isolated::main(tests, subjects)
}
