//! The root package's library, which is the one place that knows every program.

use tiltyard_host::config::Schema;

/// All programs read one configuration file, so each has to know the others' keys.
pub fn all_settings() -> Schema {
    Schema::of(&[
        tiltyard_cli::command(),
        tiltyard_deleter::command(),
        tiltyard_deployer::command(),
        tiltyard_deployment_manager::command(),
        tiltyard_gateway::command(),
        tiltyard_mkmlizer::command(),
        tiltyard_predictor::command(),
        tiltyard_scorer::command(),
        tiltyard_stress_checker::command(),
    ])
}
